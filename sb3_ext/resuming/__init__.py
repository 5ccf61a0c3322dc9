"""Private. Checkpoints from which training continues as though it had never stopped."""
