"""One fused engine for each algorithm, and the bases that they share."""
