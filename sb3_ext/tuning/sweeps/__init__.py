"""Sweeps: a fixed grid of runs, read from a file and trained by the same workers as a search."""
