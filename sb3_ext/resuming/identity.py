"""Checking that a checkpoint belongs to a model, and that this process will compute as the earlier one did."""

import platform
import zlib
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import TrainFreq

from sb3_ext._options import declared_options
from sb3_ext.resuming.state import MAY_DIFFER, wrappers_of

_LIBRARIES = ("sb3-ext", "stable-baselines3", "gymnasium", "torch", "numpy", "numba")
_NORMALIZATION = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys")
_MAX_LISTED_SIZE = 16  # Demonstrations are an option, and may hold millions of numbers.


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def conditions(model: Any) -> dict[str, Any]:
    """Return the facts about this process that can change the last bits of a result."""
    backend = getattr(model, "active_backend", "torch")
    return {**versions(), "backend": backend, "device": model.device.type, "threads": torch.get_num_threads()}


def settings(model: Any, total_timesteps: int) -> dict[str, Any]:
    """Return the user's settings as JSON data. Call this before training, which may change some of them."""
    names = declared_options(type(model).__mro__[:-1]).keys() & vars(model).keys() - MAY_DIFFER
    chosen = {name: _to_json(vars(model)[name], True) for name in sorted(names)}
    if hasattr(model, "_warm_up") and (rule := model._warm_up.rule()):  # `learn` itself sets the number.
        chosen["learning_starts"] = list(rule)
    normalizer = getattr(model.get_vec_normalize_env(), "__dict__", {})
    return {
        **chosen,
        "algorithm": type(model).__name__,
        "total_timesteps": float(total_timesteps),
        "n_envs": int(model.n_envs),
        "observation shape": _to_json(model.observation_space.shape),
        "action shape": _to_json(model.action_space.shape),
        "VecEnv wrappers": [type(wrapper).__name__ for wrapper in wrappers_of(model.env)],
        **{f"VecNormalize's {name}": _to_json(normalizer[name]) for name in _NORMALIZATION if name in normalizer},
        "network sizes": [weight.numel() for weight in model.policy.parameters()],
    }


def differences(then: dict[str, Any], now: dict[str, Any]) -> str:
    """Describe the changed entries. A name on only one side is an option of another release, and is ignored."""
    changed = (name for name in then if name in now and then[name] != now[name])
    return "; ".join(f"{name} was {then[name]!r} and is now {now[name]!r}" for name in changed)


def _to_json(value: Any, may_be_schedule: bool = False) -> Any:
    if isinstance(value, np.ndarray) and (value.size > _MAX_LISTED_SIZE or value.dtype.hasobject):
        checksum = 0 if value.dtype.hasobject else zlib.crc32(value.tobytes())
        return f"an array of the shape {value.shape} with the checksum {checksum:08x}"
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, TrainFreq):
        return [value.frequency, value.unit.value]
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, VectorizedActionNoise):  # `learn` wraps the noise in this, and may be called again.
        return _to_json(value.base_noise)
    if isinstance(value, NormalActionNoise | OrnsteinUhlenbeckActionNoise):
        return repr(value)
    if may_be_schedule and callable(value):
        with suppress(TypeError):
            return [float(value(progress_remaining)) for progress_remaining in (1.0, 0.5, 0.0)]
    return type(value).__name__
