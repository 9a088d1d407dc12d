"""Training across devices, processes and Ray clusters."""
