"""Times repofs beside its peers. Run with `./dev bench`."""
