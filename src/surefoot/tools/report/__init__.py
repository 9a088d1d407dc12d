"""Comparing run folders: a page, figures and a table."""
