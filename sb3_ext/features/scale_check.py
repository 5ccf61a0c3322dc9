"""One early warning when an env's numbers are far from unit size, which networks learn badly from."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_ext.features.part import Part
from sb3_ext.functional.observations import Observations, named_parts
from sb3_ext.policies.normalization import normalizable_parts
from sb3_ext.policies.offsets import UNSCALED_BOUND

_STEPS = 128
# Classic control and LunarLander stay inside these. In so many steps, Pendulum's return cannot pass 2,100.
_OBSERVATIONS, _RETURNS, _ACTION_BOUNDS = (1e-3, 100), (0.15, 2500), (0.05, 10)
_SMALL_REWARD = 0.01
_ROUNDING_ERROR = 1e-12


class ScaleCheck(Part):
    """Watches the first steps of a new model, but for what an option or ``VecNormalize`` already normalises."""

    remaining_steps = 0
    _has_run = False

    def start(self) -> None:
        model = self.model
        if self._has_run or model._n_updates:
            return
        shapes = normalizable_parts(model.observation_space, model.policy.normalize_images)
        handled = shapes if model.normalize_observations else normalized_by_wrapper(model)
        self._observations = {key: np.zeros(shape) for key, shape in shapes.items() if key not in handled}
        self._running, self._return, self._reward = np.zeros(model.n_envs), 0.0, 0.0
        self.remaining_steps, self._has_run = _STEPS, True

    def observe(self, observations: Observations, rewards: np.ndarray, dones: np.ndarray) -> None:
        for key, part in named_parts(observations):
            if (largest := self._observations.get(key)) is not None:
                np.maximum(largest, np.abs(part, dtype=np.float64).max(axis=0).reshape(largest.shape), out=largest)
        totals = self.model.gamma * self._running + rewards
        self._return, self._reward = max(self._return, abs(totals).max()), max(self._reward, abs(rewards).max())
        self._running = np.where(dones, 0, totals)
        self.remaining_steps -= 1
        if not self.remaining_steps:
            self._warn(saw_enough=True)

    def stop(self) -> None:
        """End the check early. A few steps can show that numbers are large, but not that they stay small."""
        if self.remaining_steps:
            self.remaining_steps = 0
            self._warn(saw_enough=False)

    def _warn(self, *, saw_enough: bool) -> None:
        faults = [*self._observation_faults(saw_enough), *self._action_faults(), *self._return_faults(saw_enough)]
        if faults:
            name = type(self.model).__name__
            warnings.warn(
                f"{name} may learn badly, because this env's numbers are far from unit size. {' '.join(faults)} "
                f"{name}.recommended(env), or --recommended on the command line, takes care of units.",
                stacklevel=2,
            )

    def _observation_faults(self, saw_enough: bool) -> Iterator[str]:
        low, high = _OBSERVATIONS
        found = [
            (max(sizes[index] / high, low / sizes[index]), _entry("observation", key, index), sizes[index])
            for key, sizes in self._observations.items()
            for index in map(
                tuple, np.argwhere((sizes > high) | (saw_enough & (sizes > _ROUNDING_ERROR) & (sizes < low)))
            )
        ]
        if found:
            _, entry, size = max(found)
            others = f", and {len(found) - 1} more of its entries are out of scale" if len(found) > 1 else ""
            yield f"{entry} {_reaches(size, high)}{others}: pass normalize_observations=True."

    def _action_faults(self) -> Iterator[str]:
        model = self.model
        if not isinstance(space := model.action_space, spaces.Box) or model.policy.squash_output:
            return
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        farthest, narrowest, largest = np.maximum(-low, high), *_ACTION_BOUNDS
        # The policy starts as a unit Gaussian about 0.
        is_off = (farthest > largest) | ((high - low) / 2 < narrowest) | (np.maximum(low, -high) > 2)
        for index in map(tuple, np.argwhere(is_off & (low < high) & (farthest <= UNSCALED_BOUND))[:1]):
            bounds = f"{low[index]:.4g} and {high[index]:.4g}"
            yield f"{_entry('action', None, index)} has the bounds {bounds}: pass normalize_actions=True."

    def _return_faults(self, saw_enough: bool) -> Iterator[str]:
        model, (low, high) = self.model, _RETURNS
        if model.normalize_returns or getattr(model.get_vec_normalize_env(), "norm_reward", False):
            return
        if self._return > high or (saw_enough and 0 < self._return < low and self._reward < _SMALL_REWARD):
            yield f"The discounted return {_reaches(self._return, high)}: pass normalize_returns=True."


def _entry(name: str, key: Any, index: tuple[Any, ...]) -> str:
    return name + ("" if key is None else f"[{key!r}]") + (str([*map(int, index)]) if index else "")


def _reaches(size: float, limit: float) -> str:
    return f"reaches a magnitude of {size:,.0f}" if size > limit else f"reaches a magnitude of only {size:.2g}"


def normalized_by_wrapper(model: Any) -> list[Any]:
    """Return the keys of the observation's parts that the model's ``VecNormalize`` normalises."""
    if (wrapper := model.get_vec_normalize_env()) is None or not wrapper.norm_obs:
        return []
    return [key for key, _ in named_parts(wrapper.obs_rms)]


def warn_if_normalized_twice(model: Any) -> None:
    """Warn of each option whose job the model's ``VecNormalize`` does too."""
    if model.normalize_observations and normalized_by_wrapper(model):
        warnings.warn(
            "normalize_observations=True normalises observations, and VecNormalize(norm_obs=True) does so as well. "
            "One is enough: pass norm_obs=False, and the model needs no wrapper to predict.",
            stacklevel=5,
        )
    if model.normalize_returns and getattr(model.get_vec_normalize_env(), "norm_reward", False):
        warnings.warn(
            "normalize_returns=True scales the critic's targets, and VecNormalize(norm_reward=True) scales the "
            "rewards as well. One is enough: pass norm_reward=False, or normalize_returns=False.",
            stacklevel=5,
        )
