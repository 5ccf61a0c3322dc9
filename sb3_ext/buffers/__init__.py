"""Private. Storage for experience, and the batches drawn from it."""
