"""Private. One file per algorithm: its options, its losses and the order of its update."""
