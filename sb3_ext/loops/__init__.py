"""Private. The one on-policy loop, the one off-policy loop, and what they share."""
