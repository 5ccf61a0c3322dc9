"""Search spaces: reading them from files, and turning a trial's parameters into a config."""
