"""Bundles, the format in which agents are published. Opening one runs none of its author's code."""
