"""Raising the return while mean episode costs stay within limits."""
