"""Running means and variances, and standard scores."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

LARGEST_SCORE = 10.0
CONSTANT_SHARE = 1e-12
"""An entry whose standard deviation is at most this share of its mean is constant, but for rounding."""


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


def add_rows(count: np.ndarray, means: np.ndarray, variances: np.ndarray, values: np.ndarray) -> None:
    """Add samples to the statistics of each entry, in place (Chan et al., 1979).

    :param count: an array that holds the number of samples so far
    """
    if added := len(rows := values.astype(np.float64).reshape(-1, len(means))):
        rows -= (first := rows[0].copy())  # A constant entry then has a variance of exactly 0.
        shift, share = first + rows.mean(axis=0) - means, added / (count + added)
        variances += share * (rows.var(axis=0) - variances) + share * (1 - share) * shift * shift
        means += share * shift
        count += added


def standard_scores(values: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    """Return clipped standard scores, and 0 for a constant entry. An epsilon would tie them to the values' units."""
    stds = variances.sqrt()
    factors = (1 / stds).where(stds > CONSTANT_SHARE * means.abs(), 0)
    return ((values - means) * factors).clamp(-LARGEST_SCORE, LARGEST_SCORE)
