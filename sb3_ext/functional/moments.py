"""A running mean and variance."""

import math
from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """The mean and population variance of all values seen. The starting variance of 1 carries no weight."""

    size: int = 0
    mean: float = 0.0
    variance: float = 1.0

    @property
    def scale(self) -> float:
        """The standard deviation, kept away from zero."""
        return math.sqrt(self.variance + 1e-8)

    def updated_with(self, values: np.ndarray) -> "Moments":
        """Return the moments after adding ``values`` (Chan et al., 1979)."""
        added = values.astype(np.float64).ravel()
        size = self.size + added.size
        added_mean = float(added.sum()) / added.size
        added -= added_mean
        shift = added_mean - self.mean
        squares = self.variance * self.size + float(added.dot(added)) + shift * shift * self.size * added.size / size
        return Moments(size, self.mean + shift * added.size / size, squares / size)
