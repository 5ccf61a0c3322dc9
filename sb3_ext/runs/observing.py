"""Doing to an env's observations what the ``VecEnv`` wrappers of training did, for a caller who has no ``VecEnv``."""

from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.utils import is_vectorized_observation
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_ext._errors import UsageError
from sb3_ext.functional.observations import map_parts

# A model's `predict` moves the channels of an image by itself.
_UNDERSTOOD = (VecNormalize, VecMonitor, VecCheckNan, VecTransposeImage)


class Observer:
    def __init__(self, env: VecEnv) -> None:
        self._space, self._normalizer = env.unwrapped.observation_space, unwrap_vec_normalize(env)
        self._stacks: Any = None
        while isinstance(env, VecEnvWrapper):
            if type(env) is VecFrameStack and self._stacks is None and unwrap_vec_normalize(env) is self._normalizer:
                self._stacks = getattr(env.stacked_obs, "sub_stacked_observations", env.stacked_obs)
            elif type(env) not in _UNDERSTOOD:
                raise UsageError(
                    f"predict() cannot do what {type(env).__name__} does to observations. "
                    "Use agent.model.predict() on those of agent.make_vec_env()."
                )
            env = env.venv

    def see(
        self, observation: Any, frames: Any, starts: np.ndarray | None, newer_normalizer: VecNormalize | None
    ) -> tuple[Any, Any]:
        """The observation for the model, and the stacked frames to pass in next time."""
        normalizer = newer_normalizer or self._normalizer
        if normalizer is None and self._stacks is None:
            return observation, None
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict() takes an observation, and this is the (observation, info) of env.reset().")
        # A VecEnv stores observations in the space's type, and normalises only after that.
        observation = map_parts(lambda part, space: np.asarray(part, space.dtype), observation, self._space)
        is_batch = is_vectorized_observation(observation, self._space)
        if normalizer is not None:
            observation = normalizer.normalize_obs(observation)
        if self._stacks is None:
            return observation, None
        batch = observation if is_batch else map_parts(lambda part: part[None], observation)
        earlier = map_parts(lambda _: None, batch) if frames is None else frames
        frames = map_parts(partial(_stacked, starts=starts), batch, earlier, self._stacks)
        return frames if is_batch else map_parts(lambda part: part[0], frames), frames


def _stacked(newest: np.ndarray, earlier: np.ndarray | None, stack: Any, starts: np.ndarray | None) -> np.ndarray:
    axis = stack.stack_dimension
    if earlier is None:
        earlier = np.zeros((len(newest), *stack.stacked_shape), stack.stacked_obs.dtype)
    kept = np.delete(earlier, np.s_[: newest.shape[axis]], axis)
    if starts is not None:
        kept[np.broadcast_to(starts, len(kept)).astype(bool)] = 0
    return np.concatenate([kept, newest.astype(kept.dtype)], axis)
