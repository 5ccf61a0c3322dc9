"""From a config to environments and a model."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.runs.config import Config

_NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}


def make_env(config: Config, n_envs: int, seed: int) -> VecEnv:
    try:
        return make_vec_env(lambda: gymnasium.make(config.env_id), n_envs, seed)
    except gymnasium.error.Error as error:
        raise UsageError(f"Cannot make the env {config.env_id!r}: {error}") from error


def default_policy(space: spaces.Space[Any]) -> str:
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(space) else "MlpPolicy"


def make_model(config: Config, env: VecEnv) -> BaseAlgorithm:
    options = {name: _scheduled(value) for name, value in config.entry.items() if name not in ("n_timesteps", "n_envs")}
    policy = options.pop("policy", None) or default_policy(env.observation_space)
    if "noise_type" in options:
        spread = np.full(env.action_space.shape or (), options.pop("noise_std"))
        options["action_noise"] = _NOISES[options.pop("noise_type")](np.zeros_like(spread), spread)
    try:
        return config.algorithm.load_class()(policy, env, **options)
    except (AssertionError, NotImplementedError) as error:
        raise UsageError(f"{config.algorithm.name} cannot train on {config.env_id}: {error}") from error


def _scheduled(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("lin_"):
        return LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
    return value
