"""Private. Training runs: their configs, environments and folders."""
