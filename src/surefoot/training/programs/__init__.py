"""An algorithm compiled with its environments: for one seed, for many, over devices, or around a replay actor."""
