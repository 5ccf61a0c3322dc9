"""Private. Checkpoints from which training goes on as though it had never stopped."""
