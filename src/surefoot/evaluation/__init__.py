"""Scoring a policy: episodes, verdicts, adaptation, traces and videos."""
