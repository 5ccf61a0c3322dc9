"""Calling the user's own env class or factory, as ``gymnasium.make`` calls that of a registered env."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.env_util import _patch_env  # type: ignore[attr-defined]

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.config.arrays import REFERENCE

_made = WeakValueDictionary[int, Any]()


def create(creator: Callable[..., Any], name: str, arguments: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """:param arguments: ``max_episode_steps`` and ``render_mode`` serve even if the creator does not name them"""
    parameters = inspect.signature(creator).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    limit = None if "max_episode_steps" in parameters else arguments.pop("max_episode_steps", None)
    render_mode = None if "render_mode" in parameters else arguments.pop("render_mode", None)
    _check_arguments(name, parameters, arguments, takes_any)
    for key in (key for key in arguments.keys() & parameters.keys() if type(arguments[key]) is list):
        if type(parameters[key].default) is tuple or "tuple" in str(parameters[key].annotation).lower():
            arguments[key] = tuple(arguments[key])  # A config has only lists.
    env = creator(**arguments)
    if isinstance(env, gymnasium.vector.VectorEnv) or not hasattr(env, "step") or hasattr(env, "step_async"):
        raise UsageError(f"{name} must give one gymnasium.Env, and it gave a {type(env).__name__}.")
    env = _patch_env(env)
    if id(env.unwrapped) in _made:
        raise UsageError(f"{name} gave the same env twice. Training and evaluation each need a new one.")
    _made[id(env.unwrapped)] = env.unwrapped
    if render_mode is not None:
        env.unwrapped.render_mode = render_mode
    return env if limit in (None, -1) else TimeLimit(env, limit)


def _check_arguments(
    name: str, parameters: Mapping[str, inspect.Parameter], arguments: dict[str, Any], takes_any: bool
) -> None:
    for key in () if takes_any else arguments.keys() - parameters.keys():
        raise UsageError(f"{name} has no argument {key!r}.{suggestion(key, parameters)}")
    for key, each in parameters.items():
        is_required = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if is_required and key not in arguments:
            raise UsageError(
                f"{name} needs the argument {key!r}. Give it with --set env_kwargs.{key}=VALUE, or for an array "
                f"--set env_kwargs.{key}.{REFERENCE}=FILE.npy; from Python, in env_kwargs=."
            )
