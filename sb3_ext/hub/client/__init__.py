"""Requests to the Hub. These modules handle repos and their files, and know nothing of models."""
