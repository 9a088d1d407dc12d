"""The pieces of an update: policy gradients, trust regions, Q-learning and constraints."""
