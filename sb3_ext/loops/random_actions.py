"""Uniformly random actions for many envs in one call, from the action space's own generator."""

from typing import Any

import numpy as np
from gymnasium import spaces


def draw(space: Any, count: int, masks: np.ndarray | None) -> np.ndarray:
    """:param space: a ``Discrete``, or a bounded ``Box`` of floats"""
    generator = space.np_random
    if isinstance(space, spaces.Box):
        actions = generator.uniform(space.low, space.high, (count, *space.shape))
    elif masks is None:
        actions = space.start + generator.integers(space.n, size=count)
    else:
        actions = space.start + np.where(masks, generator.random(masks.shape), -1).argmax(axis=1)
    return np.asarray(actions, space.dtype)
