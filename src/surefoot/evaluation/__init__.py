"""Evaluating a policy: episodes, verdicts on cost limits, adaptation, traces and videos."""
