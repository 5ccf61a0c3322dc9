"""The fused form of ``policies/normalization.py``, on views of the policy's own statistics."""

from typing import Any

import numpy as np
from torch import nn

from sb3_ext._jit import kernel
from sb3_ext.functional.moments import CONSTANT_SHARE, LARGEST_SCORE
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels.arrays import clip, inverse_std
from sb3_ext.policies.normalization import NormalizesObservations, ObservationNormalizer, normalizer_of


@kernel("void(f8[:, ::1], f8[::1], f8[::1], f8, f8, f4[:, ::1])")
def _standard_scores(
    rows: np.ndarray, means: np.ndarray, variances: np.ndarray, constant_share: float, limit: float, out: np.ndarray
) -> None:
    factors = np.empty(len(means))
    for column in range(len(means)):
        factors[column] = inverse_std(means[column], variances[column], constant_share)
    for row in range(len(rows)):
        for column in range(len(means)):
            out[row, column] = clip((rows[row, column] - means[column]) * factors[column], limit)


@kernel("void(i8[::1], f8[::1], f8[::1], f8[:, ::1])")
def _add_rows(count: np.ndarray, means: np.ndarray, variances: np.ndarray, rows: np.ndarray) -> None:
    for row in range(len(rows)):
        count[0] += 1
        for column in range(len(means)):
            shift = rows[row, column] - means[column]
            means[column] += shift / count[0]
            variances[column] += (shift * (rows[row, column] - means[column]) - variances[column]) / count[0]


class Normalizer:
    """With no statistics in the policy, it has no ``parts`` and changes nothing."""

    def __init__(self, policy: nn.Module, watch: Watch) -> None:
        self._module = module = normalizer_of(policy)
        self.parts: dict[Any, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        """For each key, the count, the means and the variances."""
        if module is not None:
            allowlist.require_module(module, [ObservationNormalizer], "the observation normaliser", watch)
            watch.contents(module._buffers)
            for statistic in module.buffers():
                watch.address(statistic)
            self.parts = {key: module.statistics(key) for key in module.shapes}

    def require_shared(self, network: nn.Module, name: str) -> None:
        applied = normalizer_of(network) if isinstance(network, NormalizesObservations) else None
        if applied is not self._module:
            raise Unsupported(f"the {name} does not share the policy's observation statistics")

    def scores(self, key: Any, values: np.ndarray) -> np.ndarray:
        """Return one part's normalised values, with a row for each observation."""
        _, means, variances = self.parts[key]
        rows = values.astype(np.float64, "C")
        if rows.ndim != 2 or rows.shape[1] != len(means):
            rows = rows.reshape(len(rows), len(means))
        _standard_scores(rows, means, variances, CONSTANT_SHARE, LARGEST_SCORE, out := np.empty(rows.shape, np.float32))
        return out

    def normalized(self, observations: Observations) -> Observations:
        if not isinstance(observations, dict):
            return self.scores(None, observations)
        return {key: self.scores(key, part) if key in self.parts else part for key, part in observations.items()}

    def add_rows(self, key: Any, values: np.ndarray) -> None:
        count, means, variances = self.parts[key]
        _add_rows(count, means, variances, values.astype(np.float64, "C").reshape(-1, len(means)))
