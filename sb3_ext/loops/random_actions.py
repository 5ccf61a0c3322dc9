"""Random actions and action noise for many envs in one call."""

from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, VectorizedActionNoise

from sb3_ext._patches import is_foreign

_MANY_ENVS = 4
_MEAN, _STD = attrgetter("_mu"), attrgetter("_sigma")


def draw(space: Any, count: int, masks: np.ndarray | None) -> np.ndarray:
    """Return uniformly random actions, from the action space's own generator.

    :param space: a ``Discrete``, or a bounded ``Box`` of floats
    """
    generator = space.np_random
    if isinstance(space, spaces.Box):
        actions = generator.uniform(space.low, space.high, (count, *space.shape))
    elif masks is None:
        actions = space.start + generator.integers(space.n, size=count)
    else:
        actions = space.start + np.where(masks, generator.random(masks.shape), -1).argmax(axis=1)
    return np.asarray(actions, space.dtype)


def noise(action_noise: ActionNoise) -> np.ndarray:
    """Call it. Gaussian noise for many envs is drawn at once, with the numbers that a call for each would give."""
    if type(action_noise) is VectorizedActionNoise and action_noise.n_envs >= _MANY_ENVS:
        noises: Any = action_noise.noises
        if {*map(type, noises)} == {NormalActionNoise} and not is_foreign(NormalActionNoise.__call__):
            means, stds = np.array([*map(_MEAN, noises)]), np.array([*map(_STD, noises)])
            if means.shape == stds.shape:
                return np.random.normal(means, stds).astype(noises[0]._dtype)
    return action_noise()
