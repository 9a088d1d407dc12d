"""Environments written in Python. Only `bridge` imports JAX, so that workers start quickly and need none."""
