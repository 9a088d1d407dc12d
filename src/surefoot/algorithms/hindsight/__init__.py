"""On-policy learning from goals that were reached by accident."""
