"""Safe RL: maximising the return while mean episode costs stay within limits."""
