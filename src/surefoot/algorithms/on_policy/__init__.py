"""Policy gradients and trust regions."""
