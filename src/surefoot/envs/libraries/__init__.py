"""Adapters for other libraries of environments, each imported only when it is wanted.

Each has `source(name, kwargs, log_info)` for a name, and `adopt(env, log_info)` for an object of that library's,
which gives None if the object is better read as a Gymnasium environment.
"""
