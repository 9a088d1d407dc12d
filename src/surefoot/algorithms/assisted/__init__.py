"""Policy gradients that a model speeds up without lending them its bias."""
