"""Measuring the noise of a policy gradient."""
