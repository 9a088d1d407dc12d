"""Adapters for other libraries of environments, each imported only when it is wanted.

Each has `source(name, kwargs, log_info)` for a name. Where the library's objects need it, there is also
`adopt(env, log_info)`, which gives None if the object is better read as a Gymnasium environment.
"""
