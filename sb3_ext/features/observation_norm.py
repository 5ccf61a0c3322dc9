"""When the statistics of ``normalize_observations`` move. ``policies/normalization.py`` holds and applies them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_ext._errors import OptionError
from sb3_ext.buffers import rollouts
from sb3_ext.features.part import Part
from sb3_ext.functional.moments import add_rows
from sb3_ext.functional.observations import Observations, map_parts, named_parts
from sb3_ext.policies.normalization import ObservationNormalizer, normalizer_of

_GOALS = ("achieved_goal", "desired_goal")


class ObservationNorm(Part):
    pools_goals = False
    """Hindsight puts achieved goals in the place of desired ones, so both must be normalised alike."""
    _was_used = False
    _last_rollout: tuple[Any, np.ndarray | None] | None = None

    @property
    def normalizer(self) -> ObservationNormalizer | None:
        return normalizer_of(self.model.policy)

    def lacks_samples(self) -> bool:
        return (normalizer := self.normalizer) is not None and not normalizer.count.any()

    @contextmanager
    def requiring_use(self) -> Iterator[None]:
        """The policy runs on torch within the block. Refuse a user's own that goes around the normaliser."""
        if (normalizer := self.normalizer) is None or self._was_used:
            yield
            return
        with normalizer.register_forward_hook(lambda *_: setattr(self, "_was_used", True)):
            yield
        if not self._was_used:
            raise OptionError(
                "normalize_observations=True has no effect on this policy. It must pass observations through SB3's "
                "own extract_features(), which normalises them."
            )

    def observe(self, observations: Observations, is_reset: np.ndarray | None = None) -> None:
        """Add observations, with any number of leading axes, to the statistics.

        :param is_reset: flags for those on which a vector env was only reset, which are left out
        """
        if (normalizer := self.normalizer) is None:
            return
        engine, parts = self.model._backend_choice.engine, dict(named_parts(observations))
        pooled = self.pools_goals and len({normalizer.shapes.get(key, key) for key in _GOALS}) == 1
        for key in normalizer.shapes:
            values = parts[key] if is_reset is None else parts[key][~is_reset]
            for target in _GOALS if pooled and key in _GOALS else (key,):
                if engine is None:
                    add_rows(*normalizer.statistics(target), values)
                else:
                    engine.normalizer.add_rows(target, values)

    def hold_rollout(self, buffer: RolloutBuffer) -> None:
        """Keep a rollout's observations for later. If the statistics moved now, the first ratios would not be 1."""
        if self.normalizer is not None:
            self._last_rollout = map_parts(np.asarray, buffer.observations), rollouts.reset_flags(buffer)

    def observe_held_rollout(self) -> None:
        if (held := self._last_rollout) is not None:
            self._last_rollout = None
            self.observe(*held)

    def normalized(self, observations: Observations) -> Observations:
        """Return a batch as the networks see it."""
        if (normalizer := self.normalizer) is None:
            return observations
        if (engine := self.model._fused_engine(acting=True)) is not None:
            normalized: Observations = engine.normalizer.normalized(observations)
            return normalized
        return map_parts(torch.Tensor.numpy, normalizer(map_parts(torch.as_tensor, observations)))
