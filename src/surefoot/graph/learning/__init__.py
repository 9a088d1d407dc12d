"""Answering questions by walking a knowledge graph."""
