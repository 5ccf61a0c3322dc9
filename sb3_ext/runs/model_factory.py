"""Building a model and its callbacks from a config, and putting off the replay buffer of a model that is loaded."""

import inspect
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError, as_usage_error
from sb3_ext.config.config import Config
from sb3_ext.config.imports import find_class
from sb3_ext.config.options import as_arguments, defaults_of, located
from sb3_ext.features.info_masks import InfoMasks
from sb3_ext.loops.mask_sources import resets_with_mask
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.recipes.recipe import policy_name
from sb3_ext.runs.environments import ARGUMENT_ERRORS, reporting_setting_errors, resolve_calls
from sb3_ext.runs.evaluation import uses_action_masks

_NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
_CONSTRUCTOR_ERRORS = (*ARGUMENT_ERRORS, MemoryError, RuntimeError)


def with_defaults(config: Config, env: VecEnv) -> Config:
    """Write out every default, so that the config still means the same after a library changes one."""
    settings = config.settings
    return replace(config, options=defaults_of(config.algorithm) | config.options).with_settings(
        policy=settings.policy or _default_policy(config, env.observation_space),
        eval_freq=default_eval_freq(settings.n_timesteps) if settings.eval_freq is None else settings.eval_freq,
    )


def default_eval_freq(n_timesteps: int) -> int:
    return max(n_timesteps // 10, 1000)


def _default_policy(config: Config, space: spaces.Space[Any]) -> str:
    return policy_name(space, list(config.algorithm.load_class().policy_aliases))


def make_model(config: Config, env: VecEnv, **replaced: Any) -> Any:
    arguments = as_arguments(config.algorithm, config.options, config.origin, config.classes) | replaced
    if config.settings.noise_type is not None:
        arguments["action_noise"] = _action_noise(config, env.action_space)
    policy = _policy(config) or _default_policy(config, env.observation_space)
    with as_usage_error(partial(_error_context, config), *_CONSTRUCTOR_ERRORS):
        model = config.algorithm.load_class()(policy, env, seed=config.settings.seed, **arguments)
    lacks_method = uses_action_masks(model) and (any(env.env_is_wrapped(InfoMasks)) or not env.has_attr("action_masks"))
    if lacks_method and not resets_with_mask(env):
        who = "use_action_masks" if config.options.get("use_action_masks") else config.algorithm.name
        raise UsageError(
            f"{who} needs an env with an action_masks() method or an info['action_mask'], and {config.env_id} has none."
        )
    frequency = getattr(model, "train_freq", None)  # It has no unit until the model is set up.
    if env.num_envs > 1 and getattr(frequency, "unit", None) is TrainFrequencyUnit.EPISODE:
        raise config.origin.error(("train_freq",), "train_freq can count episodes only if n_envs is 1.")
    return model


def make_callbacks(config: Config) -> list[BaseCallback]:
    callbacks = []
    for cls, arguments in resolve_calls(config, "callback"):
        with reporting_setting_errors(config, "callback", "Cannot make the callback"):
            callbacks.append(cls(**arguments))
    return callbacks


def check_buildable(config: Config) -> None:
    """Check all that can be known without an env: that the classes exist, and that the options go together."""
    cls, arguments = config.algorithm.load_class(), as_arguments(config.algorithm, config.options, config.origin)
    _check_takes_noise(config)
    policy = _policy(config) or next(iter(cls.policy_aliases))
    if config.algorithm.is_subclass:
        _check_loadable(cls)
    with as_usage_error(partial(_error_context, config), *_CONSTRUCTOR_ERRORS):
        if config.algorithm.rules_from is None:
            cls(policy, None, _init_setup_model=False, **arguments)._check_options()
    extractor = (arguments.get("policy_kwargs") or {}).get("features_extractor_class")
    if isinstance(extractor, type) and not issubclass(extractor, BaseFeaturesExtractor):
        place = ("policy_kwargs", "features_extractor_class")
        raise config.origin.error(place, f"{extractor.__name__} is not a subclass of SB3's BaseFeaturesExtractor.")
    for callback, _ in resolve_calls(config, "callback"):
        if not (isinstance(callback, type) and issubclass(callback, BaseCallback)):
            raise config.origin.error(("callback",), f"{callback!r} is not a subclass of SB3's BaseCallback.")
    for key in ("env_wrapper", "vec_env_wrapper"):
        resolve_calls(config, key)


def _check_loadable(cls: type) -> None:
    try:
        inspect.signature(cls).bind(policy=None, env=None, device=None, _init_setup_model=False)
    except TypeError as error:
        raise UsageError(
            f"A saved {cls.__name__} could not be loaded, since load() calls its constructor with only the keywords "
            f"policy, env, device and _init_setup_model: {error}. Give it *args, **kwargs and defaults for the rest."
        ) from None


def _policy(config: Config) -> Any:
    name = config.settings.policy
    with located(config.origin, ("policy",)):
        return find_class(name, config.classes) if name is not None and "." in name else name


def _check_takes_noise(config: Config) -> None:
    if config.settings.noise_type is not None and not config.algorithm.is_off_policy():
        raise config.origin.error(("noise_type",), f"{config.algorithm.name} takes no action noise.")


def _action_noise(config: Config, space: spaces.Space[Any]) -> ActionNoise:
    _check_takes_noise(config)
    if not isinstance(space, spaces.Box):
        raise config.origin.error(("noise_type",), f"Action noise needs Box actions, and the env has {space}.")
    std = np.full(space.shape, config.settings.noise_std)
    noise: ActionNoise = _NOISES[str(config.settings.noise_type)](np.zeros_like(std), std)
    return noise


def _error_context(config: Config, error: Exception) -> str:
    """Start the message with the config's line for the first option that the constructor's error names."""
    named = (word for word in re.findall(r"\w+", str(error)) if (word,) in config.origin.places)
    place = next((f"{config.origin.place(word)}: " for word in named), "")
    return f"{place}{config.algorithm.name} cannot train on {config.env_id}"


def builds_replay_at_once(cls: type) -> bool:
    """Whether the class allocates its replay buffer during setup, unless it has one. This package's never do."""
    return issubclass(cls, OffPolicyAlgorithm) and not issubclass(cls, OffPolicyLoop)


def defer_replay(model: Any) -> None:
    model.replay_buffer = _LazyReplayBuffer(model)


class _LazyReplayBuffer:
    """Builds the model's real buffer on first use, and forwards to it for any caller that still holds this one."""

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
