"""Search over a policy's weights, by whole episodes and without gradients."""
