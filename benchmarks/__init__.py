"""Measurements of speed, memory and learning. Run them from the repository root, with ``python -m``."""
