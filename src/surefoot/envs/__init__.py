"""Spaces, the batched environment interface and its adapters."""
