"""Private. The parts that a model has: action masks, random network distillation and return normalisation."""
