"""Views: the tree as each agent sees it, served over one FUSE connection."""
