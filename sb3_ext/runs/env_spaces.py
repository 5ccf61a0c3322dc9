"""Working with an env's spaces where the env itself cannot be made."""

import logging
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ext.config.config import Config
from sb3_ext.policies.offsets import named_spaces

logger = logging.getLogger("sb3_ext")


class StubEnv(gymnasium.Env[Any, Any]):
    """Has only what SB3's constructors read from an env."""

    action_masks = compute_reward = NotImplemented

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def inferred_env_space(config: Config, model_space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Undo the stacking and transposing of a model's observation space, for a file that does not hold the env's."""
    stacks = (each.get("n_stack", 1) for call in config.settings.vec_env_wrapper for each in call.values())
    n_frames, parts = math.prod(stacks, start=config.settings.frame_stack or 1), dict(named_spaces(model_space))
    if any(map(is_image_space, parts.values())):
        logger.warning("Without the env, its images are taken to have their channels last. If not, name the env.")
    for key, part in parts.items():
        if isinstance(part, spaces.Box) and part.shape:
            low, high = (np.moveaxis(each, 0, -1) if is_image_space(part) else each for each in (part.low, part.high))
            width = max(low.shape[-1] // n_frames, 1)
            parts[key] = spaces.Box(low[..., :width], high[..., :width], dtype=low.dtype.type)
    return parts[None] if None in parts else spaces.Dict(list(parts.items()))  # type: ignore[arg-type]
