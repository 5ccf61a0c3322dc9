"""The checks that keep a model off the fused backend when that would train it differently."""
