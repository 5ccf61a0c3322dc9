"""Spaces whose numbers are not the networks'.

SB3's networks count discrete values from 0 whatever the space says, and take every ``Box`` action for a float that
has room between its bounds.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_ext.functional.observations import named_parts

UNSCALED_BOUND = 1e30
"""A bound beyond this only stands for "no limit", so ``normalize_actions`` leaves its dimension as it is."""


def start_of(space: spaces.Space[Any]) -> np.ndarray | None:
    """Return the lowest value of a discrete space, or ``None`` if that is 0 or the space is not discrete."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
        return np.asarray(space.start, dtype=np.int64)
    return None


def named_spaces(space: spaces.Space[Any]) -> list[tuple[str | None, spaces.Space[Any]]]:
    """Return each part of a Dict space with its key, or any other space with the key ``None``."""
    return named_parts(dict(space.spaces) if isinstance(space, spaces.Dict) else space)


def stored_action_space(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Return the space for a buffer, which holds a ``Box``'s actions as the policy's floats whatever its dtype."""
    if isinstance(space, spaces.Box) and space.dtype not in (np.float32, np.float64):
        return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
    return space


def action_scaling(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the factor and the offset that take an action from [-1, 1] to the bounds of a ``Box``."""
    low, high = (np.array(bound, np.float64) for bound in (space.low, space.high))
    is_scaled = np.maximum(-low, high) <= UNSCALED_BOUND
    low, high = np.where(is_scaled, low, -1), np.where(is_scaled, high, 1)
    return (high - low) / 2, (high + low) / 2


class Offsets:
    """Translates between the environment's numbering and the networks'."""

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        starts = {key: start_of(space) for key, space in named_spaces(observation_space)}
        self._observation_starts = {key: start for key, start in starts.items() if start is not None}
        self._action_start = start_of(action_space)
        self._action_dtype = None
        """The dtype that the env asks for, if the networks' actions would not lie in its space without a cast."""
        self.is_irregular_box = False
        """Whether the actions are a ``Box`` of a dtype that needs rounding, or with an entry whose bounds are equal."""
        if isinstance(action_space, spaces.Box):
            self._low, self._high = (np.array(bound, np.float64) for bound in (action_space.low, action_space.high))
            self.is_constant = self._low == self._high
            self.is_irregular_box = action_space.dtype not in (np.float32, np.float64) or bool(self.is_constant.any())
            self._action_dtype = action_space.dtype if self.is_irregular_box else None
        elif isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete) and action_space.dtype != np.int64:
            self._action_dtype = action_space.dtype

    def observations_to_network(self, observations: PyTorchObs, key: str | None = None) -> PyTorchObs:
        if not self._observation_starts:
            return observations
        if isinstance(observations, dict):
            shifted: dict[str, Any] = {
                key: self.observations_to_network(part, key) for key, part in observations.items()
            }
            return shifted
        if key not in self._observation_starts:
            return observations
        return observations.long() - torch.as_tensor(self._observation_starts[key], device=observations.device)

    def actions_to_env(self, actions: np.ndarray) -> np.ndarray:
        """Shift or round actions. Those of a ``Box`` are already in the env's units."""
        if self._action_start is not None:
            actions = np.asarray(actions + self._action_start)
        if self._action_dtype is None:
            return actions
        if self.is_irregular_box:
            if not np.isfinite(actions).all():  # A cast would turn NaN into a number, and hide it from the checks.
                return actions
            actions = np.clip(actions if self._action_dtype.kind == "f" else np.rint(actions), self._low, self._high)
        return np.asarray(actions, self._action_dtype)

    def actions_to_network(self, actions: np.ndarray) -> np.ndarray:
        return actions if self._action_start is None else actions - self._action_start

    def install(self, policy: BasePolicy) -> None:
        """Make the policy's methods that take arrays use the environment's numbering, whatever its class."""
        if self._observation_starts:
            vars(policy)["obs_to_tensor"] = partial(self._obs_to_tensor, policy)
        if self._action_start is not None or self._action_dtype is not None:
            vars(policy)["predict"] = partial(self._predict, policy)
        if self.is_irregular_box:
            vars(policy).update(scale_action=partial(self._scale), unscale_action=partial(self._unscale))

    def install_action_scaling(self, policy: BasePolicy) -> None:
        """Make an on-policy policy act in [-1, 1]. SB3 calls ``unscale_action`` for one that squashes its output."""
        scaling = action_scaling(policy.action_space)
        dtype = np.float64 if self.is_irregular_box else policy.action_space.dtype
        arrays = (np.asarray(each, dtype) for each in (*scaling, self._low, self._high))
        vars(policy).update(_squash_output=True, unscale_action=partial(self._unscale_and_clip, *arrays))
        # With this entry, a class that would not scale the actions cannot load the weights.
        policy.register_buffer("normalizes_actions", torch.ones(()))

    def _unscale_and_clip(self, half_range: Any, center: Any, low: Any, high: Any, action: np.ndarray) -> Any:
        return np.minimum(np.maximum(action * half_range + center, low), high)

    @staticmethod
    def installed(method: Any) -> bool:
        """Return whether ``install`` set this method."""
        return isinstance(method, partial) and isinstance(getattr(method.func, "__self__", None), Offsets)

    def _scale(self, action: np.ndarray) -> np.ndarray:
        half_range = (self._high - self._low) / 2
        scaled: np.ndarray = (action - self._low - half_range) / np.where(self.is_constant, 1, half_range)
        return scaled

    def _unscale(self, scaled_action: np.ndarray) -> np.ndarray:
        action: np.ndarray = self._low + (scaled_action + 1.0) * ((self._high - self._low) / 2)
        return action

    def _obs_to_tensor(self, policy: BasePolicy, observation: Any) -> tuple[PyTorchObs, bool]:
        tensor, vectorized = type(policy).obs_to_tensor(policy, observation)
        return self.observations_to_network(tensor), vectorized

    def _predict(self, policy: BasePolicy, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Any]:
        actions, state = type(policy).predict(policy, *args, **kwargs)
        return self.actions_to_env(actions), state
