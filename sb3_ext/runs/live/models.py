"""Reading back the arguments that a live model was built with."""

import logging
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.type_aliases import TrainFreq

from sb3_ext.config.options import options_for
from sb3_ext.config.registry import Algorithm
from sb3_ext.runs.live.serializing import Serializer

_ATTRIBUTES = {"stats_window_size": "_stats_window_size", "delta_std": "delta_std_schedule"}
_NOISES: dict[type, str] = {NormalActionNoise: "normal", OrnsteinUhlenbeckActionNoise: "ornstein-uhlenbeck"}
_NOT_PUBLISHED = ("device", "demonstrations")
_DEFAULT_BUFFER_MODULES = ("stable_baselines3.common", "sb3_contrib")
_SCHEDULE_POINTS = np.linspace(1, 0, 101)

logger = logging.getLogger("sb3_ext")


def describe_model(model: Any, algorithm: Algorithm, serializer: Serializer) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model's part of a config entry, and samples of the schedules that a config cannot express."""
    aliases = (alias for alias, cls in model.policy_aliases.items() if cls is model.policy_class)
    policy = next(aliases, None) or serializer.class_path("policy", model.policy_class)
    entry: dict[str, Any] = {
        "n_timesteps": max(model.num_timesteps, 1),
        "seed": model.seed,
        "n_envs": model.n_envs,
        "policy": policy,
    }
    entry |= _noise_settings(model.action_noise)
    schedules = {}
    for name, value in _arguments(model, algorithm).items():
        if options_for(algorithm)[name].takes_schedule and callable(value):
            values = [float(value(float(progress))) for progress in _SCHEDULE_POINTS]
            value = values[0] if len(set(values)) == 1 else f"lin_{values[0]:.12g}_{values[-1]:.12g}"
            if not np.allclose(values, np.linspace(values[0], values[-1], len(values)), 0, 1e-9 * max(values)):
                schedules[name] = values
        entry[name] = value
    return {name: serializer.serialize(value, name) for name, value in entry.items()}, schedules


def attribute_of(option: str) -> str:
    """Return the name under which a model keeps an option."""
    return _ATTRIBUTES.get(option, option)


def _arguments(model: Any, algorithm: Algorithm) -> dict[str, Any]:
    """Read the constructor's arguments, and leave out what SB3's constructors add, since they will add it again."""
    attributes = {name: attribute_of(name) for name in options_for(algorithm) if name not in _NOT_PUBLISHED}
    arguments = {name: getattr(model, attribute) for name, attribute in attributes.items() if hasattr(model, attribute)}
    arguments["policy_kwargs"] = {key: value for key, value in model.policy_kwargs.items() if key != "use_sde"}
    match model.policy_kwargs.get("net_arch"):
        case [dict() as parts, *_]:  # SB3 still accepts this older form, and uses only the dict.
            arguments["policy_kwargs"]["net_arch"] = parts
    if "use_rms_prop" in attributes:
        arguments["use_rms_prop"] = "optimizer_class" in model.policy_kwargs
    if isinstance(frequency := arguments.get("train_freq"), TrainFreq):
        arguments["train_freq"] = [frequency.frequency, frequency.unit.value]
    if arguments.get("replay_buffer_class") is NStepReplayBuffer and model.n_steps > 1:
        kwargs = {key: value for key, value in model.replay_buffer_kwargs.items() if key not in ("n_steps", "gamma")}
        arguments |= {"replay_buffer_class": None, "replay_buffer_kwargs": kwargs}
    for name in ("replay_buffer_class", "rollout_buffer_class"):
        cls = arguments.get(name)
        if cls and cls is not NStepReplayBuffer and cls.__module__.startswith(_DEFAULT_BUFFER_MODULES):
            arguments[name] = None
    return arguments


def _noise_settings(noise: Any) -> dict[str, Any]:
    noise = getattr(noise, "base_noise", noise)
    if noise is None:
        return {}
    has_default_dynamics = (getattr(noise, "_theta", 0.15), getattr(noise, "_dt", 0.01)) == (0.15, 0.01)
    if type(noise) in _NOISES and has_default_dynamics and not np.any(noise._mu) and not np.ptp(noise._sigma):
        return {"noise_type": _NOISES[type(noise)], "noise_std": float(np.max(noise._sigma))}
    logger.warning("A config cannot express this action noise. Set model.action_noise again before training further.")
    return {}
