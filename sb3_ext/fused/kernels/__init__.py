"""The Numba kernels that the networks, the optimisers and the engines call."""
