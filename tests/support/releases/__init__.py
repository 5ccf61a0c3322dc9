"""Writing the files in ``tests/stored``, and reading what they hold."""
