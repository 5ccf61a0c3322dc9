"""Private. Reading an expert's transitions, checking them, and holding them for replay."""
