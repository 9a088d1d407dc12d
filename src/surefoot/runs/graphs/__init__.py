"""What `surefoot.graph` does: train, evaluate, ask and adapt."""
