"""Return normalisation: the factor between the critic's outputs and values in units of reward."""

import numpy as np
import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_ext._errors import require_finite
from sb3_ext.functional.moments import Moments


class ReturnScale(OnPolicyAlgorithm):
    normalize_returns: bool

    # A plain sequence, so that neither a zip nor a checkpoint names its class.
    _return_moments: tuple[int, float, float] = Moments()
    _largest_reward = 0.0
    _preserves_values = False
    _value_scale = 1.0
    """The factor that the rollout buffer's values were made with. The statistics run one rollout ahead of it."""

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_value_scale"]

    def _current_scale(self) -> float:
        return Moments(*self._return_moments).scale if self.normalize_returns else 1.0

    def _observe_returns(self, returns: np.ndarray, rewards: np.ndarray) -> None:
        moments = Moments(*self._return_moments).including(returns)
        require_finite(moments.variance, "the variance of the returns")
        self._return_moments = moments[:]
        self._largest_reward = max(self._largest_reward, float(abs(rewards).max()))

    def _adopt_scale(self, values: np.ndarray) -> None:
        """Move on to the statistics' scale, from the one that gave ``values``.

        A larger scale raises the values, so the bootstrapped returns, and so the scale again, without limit. From the
        first time that this would carry a value past any return that the rewards allow, the critic's last layer is
        rescaled to leave the values as they are (van Hasselt et al., 2016).
        """
        scale = self._current_scale()
        growth, self._value_scale = scale / self._value_scale, scale
        if growth > 1 and not self._preserves_values:
            largest_return = self._largest_reward / (1 - self.gamma) if self.gamma < 1 else 0.0
            self._preserves_values = growth * float(abs(values).max()) > largest_return
        layer = getattr(self.policy, "value_net", None)
        if self._preserves_values and growth != 1 and isinstance(layer, torch.nn.Linear):
            for weight in (layer.weight, layer.bias):
                if weight is not None:
                    weight.detach().div_(growth)
