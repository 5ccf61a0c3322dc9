"""Finding out whether envs give action masks, and following those that come in ``info``."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_ext.features.action_masks import ActionMasks
from sb3_ext.features.info_masks import has_mask
from sb3_ext.loops.env_step import EnvStepper
from sb3_ext.loops.vec_envs import Step
from sb3_ext.loops.vector_env import adapter_in, has_reset_steps


def gives_masks(env: VecEnv) -> bool:
    """Only a reset shows whether the masks are in ``info``, so this may reset an env."""
    if env.has_attr("action_masks"):
        return True
    if isinstance(env.action_space, spaces.Box):
        return False
    if (adapter := adapter_in(env)) is not None:
        return has_mask(adapter.vector_env.reset()[1])
    return isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv) and resets_with_mask(env)


def resets_with_mask(env: VecEnv) -> bool:
    (result,) = env.env_method("reset", indices=0)  # The seeds that wait for the first reset are not used up.
    return isinstance(result, tuple) and has_mask(result[-1])


class InfoMaskStepper(EnvStepper):
    def __init__(self, masks: ActionMasks, env: VecEnv, **options: Any) -> None:
        super().__init__(env, **options)
        self._masks, self._resets_later = masks, has_reset_steps(env)

    def step(self, actions: np.ndarray) -> Step:
        _, _, dones, infos = step = super().step(actions)
        self._masks.observe_step(dones, infos, None if self._resets_later else self.env.unwrapped.reset_infos)
        return step
