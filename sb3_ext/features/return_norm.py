"""On-policy return normalisation: the critic learns returns divided by their running standard deviation."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_ext._errors import require_finite
from sb3_ext.buffers.rollouts import TimeLimit, count_transitions, without_resets
from sb3_ext.features.part import Part, Saved
from sb3_ext.functional.moments import Moments


class ReturnNorm(Part):
    _moments = Saved("_return_moments", Moments()[:])
    _largest_reward = Saved("_largest_reward", 0.0)
    _preserves_values = Saved("_preserves_values", False)

    value_scale = 1.0
    """The factor from the critic's outputs to the rollout buffer's values. The statistics are one rollout ahead."""

    @property
    def enabled(self) -> bool:
        return bool(self.model.normalize_returns)

    def current_scale(self) -> float:
        return Moments(*self._moments).scale if self.enabled else 1.0

    def start_rollout(self) -> None:
        self.value_scale = self.current_scale()

    def observe(self, buffer: RolloutBuffer, time_limits: list[TimeLimit]) -> None:
        """Add a rollout's returns to the statistics."""
        if not self.enabled or not count_transitions(buffer):
            return
        moments = Moments(*self._moments).updated_with(without_resets(buffer, buffer.returns))
        require_finite(moments.variance, "the variance of the returns")
        self._moments = moments[:]
        rewards = buffer.rewards.copy()
        for limit in time_limits:
            rewards[limit.step, limit.env] -= limit.bootstrap
        self._largest_reward = max(self._largest_reward, float(abs(without_resets(buffer, rewards)).max()))

    def update_scale(self, engine: Any, values: np.ndarray) -> None:
        """Change ``value_scale``, which gave these ``values``, to the scale of the statistics.

        A larger scale raises the values, which raises the bootstrapped returns and so the scale again, without limit.
        From the first time that this would carry a value past any return that the rewards allow, the critic's last
        layer is rescaled to leave the values as they are (van Hasselt et al., 2016).
        """
        scale, gamma = self.current_scale(), self.model.gamma
        growth, self.value_scale = scale / self.value_scale, scale
        if growth > 1 and not self._preserves_values:
            largest_return = self._largest_reward / (1 - gamma) if gamma < 1 else 0.0
            self._preserves_values = growth * float(abs(values).max()) > largest_return
        if self._preserves_values and growth != 1:
            engine.divide_values(growth)

    def warn_if_switched_off(self, saved: dict[str, Any]) -> None:
        if not self.enabled and saved.get("normalize_returns") is True and self.model.num_timesteps:
            warnings.warn(
                f"This critic learned returns divided by {Moments(*self._moments).scale:.3g}. With "
                "normalize_returns=False its values are off by that factor until it has relearned them.",
                stacklevel=4,
            )
