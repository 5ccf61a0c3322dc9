"""From a config to a model."""

import re
import secrets
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError, blaming_input
from sb3_ext.config.config import Config
from sb3_ext.config.imports import find_class
from sb3_ext.config.options import as_arguments, located, options_for
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.runs.environments import MISUSE, named_calls
from sb3_ext.runs.evaluation import takes_masks

_NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
_REFUSALS = (*MISUSE, MemoryError, RuntimeError)


def seeded(config: Config) -> Config:
    return config if config.settings.seed is not None else config.with_settings(seed=secrets.randbelow(2**31))


def completed(config: Config, env: VecEnv) -> Config:
    """With every default written out, so that the config means the same when a library changes its own."""
    settings = config.settings
    defaults = {name: option.default for name, option in options_for(config.algorithm).items()}
    defaults = {name: list(value) if isinstance(value, tuple) else value for name, value in defaults.items()}
    return replace(config, options=defaults | config.options).with_settings(
        policy=settings.policy or _default_policy(config, env.observation_space),
        eval_freq=max(settings.n_timesteps // 10, 1000) if settings.eval_freq is None else settings.eval_freq,
    )


def _default_policy(config: Config, space: spaces.Space[Any]) -> str:
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
    aliases: list[str] = list(config.algorithm.load_class().policy_aliases)
    return next((alias for alias in aliases if alias.startswith(kind)), aliases[0])


def make_model(config: Config, env: VecEnv, **replaced: Any) -> Any:
    arguments = as_arguments(config.algorithm, config.options, config.origin, config.classes) | replaced
    if config.settings.noise_type is not None:
        arguments["action_noise"] = _action_noise(config, env.action_space)
    policy = _policy(config) or _default_policy(config, env.observation_space)
    with blaming_input(partial(_blame, config), *_REFUSALS):
        model = config.algorithm.load_class()(policy, env, seed=config.settings.seed, **arguments)
    if takes_masks(model) and not env.has_attr("action_masks"):
        who = "use_action_masks" if config.options.get("use_action_masks") else config.algorithm.name
        raise UsageError(f"{who} needs an env with an action_masks() method, and {config.env_id} has none.")
    if env.num_envs > 1 and TrainFrequencyUnit.EPISODE in getattr(model, "train_freq", ()):
        raise config.origin.error(("train_freq",), "train_freq can count episodes only if n_envs is 1.")
    return model


def make_callbacks(config: Config) -> list[BaseCallback]:
    callbacks = []
    for cls, arguments in _callback_calls(config):
        with blaming_input(lambda _: f"{config.origin.place('callback')}: Cannot make the callback", *MISUSE):
            callbacks.append(cls(**arguments))
    return callbacks


def check_buildable(config: Config) -> None:
    """All that can be known without an env: that the classes exist, and that the options go together."""
    cls, arguments = config.algorithm.load_class(), as_arguments(config.algorithm, config.options, config.origin)
    _check_takes_noise(config)
    policy = _policy(config) or next(iter(cls.policy_aliases))
    with blaming_input(partial(_blame, config), *_REFUSALS):
        if config.algorithm.like is None:
            cls(policy, None, _init_setup_model=False, **arguments)._check_options()
    extractor = (arguments.get("policy_kwargs") or {}).get("features_extractor_class")
    if isinstance(extractor, type) and not issubclass(extractor, BaseFeaturesExtractor):
        place = ("policy_kwargs", "features_extractor_class")
        raise config.origin.error(place, f"{extractor.__name__} is not a subclass of SB3's BaseFeaturesExtractor.")
    _callback_calls(config)
    for key in ("env_wrapper", "vec_env_wrapper"):
        named_calls(config, key)


def _policy(config: Config) -> Any:
    name = config.settings.policy
    with located(config.origin, ("policy",)):
        return find_class(name, config.classes) if name is not None and "." in name else name


def _callback_calls(config: Config) -> list[tuple[Any, dict[str, Any]]]:
    calls = named_calls(config, "callback")
    for cls, _ in calls:
        if not (isinstance(cls, type) and issubclass(cls, BaseCallback)):
            raise config.origin.error(("callback",), f"{cls!r} is not a subclass of SB3's BaseCallback.")
    return calls


def _check_takes_noise(config: Config) -> None:
    if config.settings.noise_type is not None and not issubclass(config.algorithm.load_class(), OffPolicyAlgorithm):
        raise config.origin.error(("noise_type",), f"{config.algorithm.name} takes no action noise.")


def _action_noise(config: Config, space: spaces.Space[Any]) -> ActionNoise:
    _check_takes_noise(config)
    if not isinstance(space, spaces.Box):
        raise config.origin.error(("noise_type",), f"Action noise needs Box actions, and the env has {space}.")
    spread = np.full(space.shape, config.settings.noise_std)
    noise: ActionNoise = _NOISES[str(config.settings.noise_type)](np.zeros_like(spread), spread)
    return noise


def _blame(config: Config, error: Exception) -> str:
    """The constructor's message names the option that it refuses, and so its line."""
    named = (word for word in re.findall(r"\w+", str(error)) if (word,) in config.origin.places)
    place = next((f"{config.origin.place(word)}: " for word in named), "")
    return f"{place}{config.algorithm.name} cannot train on {config.env_id}"


def builds_replay_at_once(cls: type) -> bool:
    """SB3's own classes do, unless they find a buffer in place. Ours wait by themselves."""
    return issubclass(cls, OffPolicyAlgorithm) and not issubclass(cls, OffPolicyLoop)


def defer_replay(model: Any) -> None:
    model.replay_buffer = _UnbuiltBuffer(model)


class _UnbuiltBuffer:
    """Gives way to the real one on first use, and relays for whoever still holds it."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        model = self._model
        if model.replay_buffer is self:
            cls, kwargs = model.replay_buffer_class, dict(model.replay_buffer_kwargs)
            if issubclass(cls, HerReplayBuffer):
                kwargs["env"] = model.env
            kwargs |= {option: getattr(model, option) for option in ("device", "n_envs", "optimize_memory_usage")}
            model.replay_buffer = cls(model.buffer_size, model.observation_space, model.action_space, **kwargs)
        return getattr(model.replay_buffer, name)
