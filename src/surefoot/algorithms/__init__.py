"""A folder per family, a file per algorithm."""
