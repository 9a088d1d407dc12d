"""Offline RL: learning from logged steps alone."""
