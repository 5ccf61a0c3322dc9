"""Off-policy return normalisation: sampled rewards are divided by the size of the discounted returns seen so far."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_ext._errors import require_finite
from sb3_ext.buffers.batches import map_transitions
from sb3_ext.features.part import Part, Saved
from sb3_ext.functional.moments import Moments

LARGEST_RETURN = 5
"""No return seen is larger than this after scaling, which covers rare or constant rewards."""
_SHARE_OF_SUPPORT = 0.8


class RewardScaling(Part):
    _moments = Saved("_return_moments", Moments()[:])
    _largest = Saved("_largest_return", 0.0)
    _running = Saved[Sequence[float]]("_running_returns", ())
    """Each env's discounted sum of the rewards of its present episode."""

    _lengths = Saved[Sequence[int]]("_running_lengths", ())
    """The steps of each env's present episode. Only ``fit_support`` counts them."""

    def lacks_samples(self) -> bool:
        return bool(self.model.normalize_returns) and not self._moments[0]

    def end_episodes(self) -> None:
        self._running = self._lengths = ()

    def fit_support(
        self, bound: float, rewards: np.ndarray, dones: np.ndarray, infos: Any, is_reset: np.ndarray | None
    ) -> None:
        """Keep values within a categorical critic's ``bound``. Call this before ``observe``.

        A value bootstraps through a time limit, so with short episodes it is many times any episode's return.
        """
        gamma, running = self.model.gamma, self._running
        if not len(self._lengths) == len(running) == len(dones):
            self._lengths = running = [0] * len(dones)
        lengths = [length + 1 for length in self._lengths]
        for env in () if is_reset is None else np.flatnonzero(is_reset).tolist():
            lengths[env] = 0
        for env in np.flatnonzero(dones).tolist() if True in dones.tolist() else ():
            if lengths[env] and infos[env].get("TimeLimit.truncated"):
                total = gamma * running[env] + float(rewards[env])
                self._largest = max(self._largest, _return_for_support(total, lengths[env], gamma, bound))
            lengths[env] = 0
        self._lengths = lengths

    def observe(self, rewards: np.ndarray, dones: np.ndarray, is_reset: np.ndarray | None = None) -> None:
        """Add a step of every env. This runs at each step, and for a few envs Python's floats are the quickest."""
        model = self.model
        gamma, largest, (size, mean, variance) = model.gamma, model._largest_return, model._return_moments
        running = list(model._running_returns) if len(model._running_returns) == len(dones) else [0.0] * len(dones)
        given, ended = rewards.tolist(), dones.tolist()
        for env in range(len(given)) if is_reset is None else np.flatnonzero(~is_reset).tolist():
            total = gamma * running[env] + given[env]
            running[env], size, shift = 0.0 if ended[env] else total, size + 1, total - mean
            mean += shift / size
            variance += (shift * (total - mean) - variance) / size  # Welford (1962)
            largest = largest if -largest <= total <= largest else abs(total)
        if not variance < math.inf:
            require_finite(variance, "the variance of the returns")
        model._return_moments, model._largest_return, model._running_returns = (size, mean, variance), largest, running

    def cover(self, rewards: np.ndarray, dones: np.ndarray, timeouts: np.ndarray, bound: float | None) -> None:
        """Let the largest return cover these episodes, and with a ``bound`` do for them what ``fit_support`` does."""
        gamma, total, length, largest = self.model.gamma, 0.0, 0, self._largest
        for reward, is_done, is_time_limit in zip(rewards.tolist(), dones.tolist(), timeouts.tolist(), strict=True):
            total, length = gamma * total + reward, length + 1
            largest = max(largest, abs(total))
            if is_time_limit and bound is not None:
                largest = max(largest, _return_for_support(total, length, gamma, bound))
            total, length = (0.0, 0) if is_done else (total, length)
        self._largest = largest

    def scale(self) -> float:
        """Return what sampled rewards are divided by."""
        model = self.model
        if not (model.normalize_returns and (largest := model._largest_return)):
            return 1.0
        return max(math.sqrt(model._return_moments[2]), float(largest) / LARGEST_RETURN)

    def applied_to(self, drawn: Any) -> Any:
        """Scale the rewards of what a sampler drew."""
        if (scale := self.scale()) == 1:
            return drawn
        return map_transitions(drawn, lambda batch: batch._replace(rewards=batch.rewards / scale))


def _return_for_support(total: float, length: int, gamma: float, bound: float) -> float:
    """Return the largest return at which the value of repeating this episode for ever lies within the bound."""
    return LARGEST_RETURN * (abs(total) / (1 - gamma**length)) / (_SHARE_OF_SUPPORT * bound) if gamma < 1 else 0.0
