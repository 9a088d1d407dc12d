"""`train` and `resume`: the loop, and the ways to execute it."""
