"""The format in which agents are published: one that opens without running any of it."""
