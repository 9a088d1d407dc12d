"""The algorithms: one folder per family, one file per algorithm."""
