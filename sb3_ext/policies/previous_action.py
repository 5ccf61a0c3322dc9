"""The last action as an input of an LSTM."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_ext.policies.offsets import action_scaling


class ActionEncoder:
    """Gives a one-hot vector for each discrete part of an action, and scales a ``Box`` to [-1, 1].

    Its methods take ``(..., action size)`` and give ``(..., width)``. An episode's first step has zeros instead.
    """

    def __init__(self, space: Any) -> None:
        self._parts = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
            self._parts = np.repeat(np.arange(len(sizes)), sizes)
            self._indices = np.concatenate([np.arange(size) for size in sizes])
            self._values = self._indices + np.ravel(space.start).astype(np.int64)[self._parts]
            self.width = len(self._parts)
            return
        is_box, self.width = isinstance(space, spaces.Box), int(np.prod(space.shape))
        scaling = action_scaling(space) if is_box else (np.ones(self.width), np.zeros(self.width))
        half_range, self._center = map(np.ravel, scaling)
        self._factor = np.divide(1, half_range, out=np.zeros(self.width), where=half_range > 0)

    def from_env(self, actions: Any, asarray: Callable[[np.ndarray], Any] = np.asarray) -> Any:
        """Encode actions as the env took them.

        :param asarray: ``torch.tensor`` if they are a tensor
        """
        if self._parts is not None:
            return actions[..., asarray(self._parts)] == asarray(self._values)
        return (actions - asarray(self._center)) * asarray(self._factor)

    def from_replay(self, actions: np.ndarray) -> np.ndarray:
        """Encode actions as a replay buffer holds them: counted from 0, or already scaled."""
        encoded = actions * (self._factor > 0) if self._parts is None else actions[..., self._parts] == self._indices
        return np.asarray(encoded, np.float32)
