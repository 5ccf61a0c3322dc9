"""Private. Reading, resolving and checking the config of a run."""
