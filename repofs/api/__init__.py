"""The Python API, one module per job; `repofs.api.repo` joins them."""
