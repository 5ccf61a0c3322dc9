"""Finding out how SB3's ``VecFrameStack`` stacks frames, and stacking those of stored episodes likewise."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_ext.functional.observations import named_parts


def frame_stacks(wrapper: VecEnv | None) -> dict[Any, Any]:
    """Return SB3's description of the stack for each part of an observation, or none for another kind of wrapper."""
    if not isinstance(wrapper, VecFrameStack):
        return {}
    return dict(named_parts(getattr(wrapper.stacked_obs, "sub_stacked_observations", wrapper.stacked_obs)))


def stack_frames(
    stack: Any, frames: np.ndarray, next_frames: np.ndarray, dones: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the stacks before and after each step. Frames from before the episode's start are zeros."""
    episodes, rows = np.cumsum(dones) - dones, np.arange(len(frames))
    window = []
    for lag in reversed(range(stack.n_stack)):
        window.append(frames[earlier := np.maximum(rows - lag, 0)])
        window[-1][(rows < lag) | (episodes[earlier] != episodes)] = 0
    axis = stack.stack_dimension
    return np.concatenate(window, axis), np.concatenate([*window[1:], next_frames], axis)
