"""Private. An expert's transitions: reading them, checking them, and holding them for replay."""
