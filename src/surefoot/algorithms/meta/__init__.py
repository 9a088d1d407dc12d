"""Learning to adapt to a new task: by gradient steps, or by inference within the trial."""
