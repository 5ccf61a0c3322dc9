"""Private. Pure functions on tensors and arrays, which keep no state and do not import SB3."""
