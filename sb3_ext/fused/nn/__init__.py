"""Networks, distributions and optimisers that work on NumPy views of torch's memory."""
