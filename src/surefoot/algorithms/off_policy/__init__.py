"""Actor-critics that learn from a replay of past steps."""
