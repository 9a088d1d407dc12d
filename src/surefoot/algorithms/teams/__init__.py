"""Several agents that learn together."""
