"""Other devices, other processes and Ray."""
