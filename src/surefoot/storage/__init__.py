"""The run folder and its files: checkpoints, policies, logs and records."""
