"""Off-policy actor-critics, which learn from a replay buffer."""
