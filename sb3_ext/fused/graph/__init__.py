"""Graph capture and replay, as with CUDA graphs: kernel calls are recorded once, and then run with no Python."""
