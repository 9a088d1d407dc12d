"""Model-assisted policy gradients: a model speeds up learning without biasing it."""
