"""Logged steps, as users have them: in a CSV file, in arrays, or in a Minari data set."""
