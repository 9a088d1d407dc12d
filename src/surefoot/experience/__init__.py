"""Collecting and storing experience: rollouts, replay buffers and evaluation results."""
