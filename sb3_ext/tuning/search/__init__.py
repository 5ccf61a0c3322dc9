"""Hyperparameter search: the ``tune``, ``trial`` and ``best`` commands."""
