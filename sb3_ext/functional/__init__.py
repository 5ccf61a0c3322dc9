"""Private. Pure maths on tensors and arrays: no SB3, no state."""
