"""Turning a run, an agent or a live model into a bundle on this machine. Nothing here uses the network."""
