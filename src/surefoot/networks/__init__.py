"""Encoders, actors, critics and the policy that users hold."""
