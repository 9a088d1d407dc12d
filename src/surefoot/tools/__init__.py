"""Tools for an environment or a finished run: check, tune, report, export and diagnose."""
