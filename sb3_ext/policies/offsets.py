"""Discrete spaces that do not start at 0. SB3's networks count from 0 whatever the space says."""

from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_ext.functional.observations import named_parts


def start_of(space: spaces.Space[Any]) -> np.ndarray | None:
    """Return the lowest value of a discrete space, or ``None`` if that is 0 or the space is not discrete."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
        return np.asarray(space.start, dtype=np.int64)
    return None


def named_spaces(space: spaces.Space[Any]) -> list[tuple[str | None, spaces.Space[Any]]]:
    """Return each part of a Dict space with its key, or any other space with the key ``None``."""
    return named_parts(dict(space.spaces) if isinstance(space, spaces.Dict) else space)


class Offsets:
    """Translates between the environment's numbering and the networks'."""

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        starts = {key: start_of(space) for key, space in named_spaces(observation_space)}
        self._observation_starts = {key: start for key, start in starts.items() if start is not None}
        self._action_start = start_of(action_space)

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
        return actions if self._action_start is None else np.asarray(actions + self._action_start)

    def actions_to_network(self, actions: np.ndarray) -> np.ndarray:
        return actions if self._action_start is None else actions - self._action_start

    def install(self, policy: BasePolicy) -> None:
        """Make the policy's methods that take arrays use the environment's numbering, whatever its class."""
        if self._observation_starts:
            vars(policy)["obs_to_tensor"] = partial(self._obs_to_tensor, policy)
        if self._action_start is not None:
            vars(policy)["predict"] = partial(self._predict, policy)

    @staticmethod
    def installed(method: Any) -> bool:
        """Return whether ``install`` set this method."""
        return isinstance(method, partial) and isinstance(getattr(method.func, "__self__", None), Offsets)

    def _obs_to_tensor(self, policy: BasePolicy, observation: Any) -> tuple[PyTorchObs, bool]:
        tensor, vectorized = type(policy).obs_to_tensor(policy, observation)
        return self.observations_to_network(tensor), vectorized

    def _predict(self, policy: BasePolicy, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Any]:
        actions, state = type(policy).predict(policy, *args, **kwargs)
        return self.actions_to_env(actions), state
