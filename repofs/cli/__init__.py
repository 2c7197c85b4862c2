"""The command line: a thin layer over `repofs.api`."""
