"""The walker's networks."""
