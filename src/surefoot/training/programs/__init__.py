"""An algorithm on its environments, compiled: for one seed, for many, over devices, or around a replay actor."""
