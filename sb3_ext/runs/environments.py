"""The one place that builds environments: for training, evaluation, video, tuning and the Hub."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias, TypeVar

import gymnasium
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import _patch_env  # type: ignore[attr-defined]
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, unwrap_vec_normalize

from sb3_ext._errors import UsageError, as_usage_error, suggestion
from sb3_ext.config import env_ids
from sb3_ext.config.config import Config
from sb3_ext.config.imports import find_class
from sb3_ext.config.options import located, options_for
from sb3_ext.loops.env_step import FastDummyVecEnv

Env: TypeAlias = gymnasium.Env[Any, Any]
_Wrapped = TypeVar("_Wrapped", Env, VecEnv)

# gymnasium.make reports a wrong argument by any of these, and so do the wrappers.
ARGUMENT_ERRORS = (gymnasium.error.Error, TypeError, ValueError, AssertionError, KeyError, NotImplementedError)


def make_env(config: Config, render_mode: str | None = None, innermost: Callable[[Env], Env] | None = None) -> Env:
    """Make one env with the config's wrappers, whose observations are neither normalised nor stacked.

    :param innermost: wraps the env before anything else does, to see its own steps and rewards
    """
    settings, spec = config.settings, env_ids.find_env(config.env_id)
    kwargs: dict[str, Any] = deepcopy(settings.env_kwargs) | ({"render_mode": render_mode} if render_mode else {})
    with reporting_setting_errors(config, "env_kwargs", f"Cannot make {spec.id}"):
        env: Env = _patch_env(gymnasium.make(spec, **kwargs))
    monitor_kwargs = {key: tuple(each) if type(each) is list else each for key, each in settings.monitor_kwargs.items()}
    env = _apply_wrapper(config, "monitor_kwargs", Monitor, monitor_kwargs, innermost(env) if innermost else env)
    for wrapper, arguments in resolve_calls(config, "env_wrapper"):
        env = _apply_wrapper(config, "env_wrapper", wrapper, arguments, env)
    return env


def make_vec_env(
    config: Config,
    n_envs: int,
    seed: int | None,
    render_mode: str | None = None,
    innermost: Callable[[Env], Env] | None = None,
) -> VecEnv:
    """Make the envs as the model sees them, with fresh normalisation statistics."""
    settings = config.settings
    env: VecEnv = FastDummyVecEnv([partial(make_env, config, render_mode, innermost)] * n_envs)
    if seed is not None:
        env.seed(seed)
    for wrapper, arguments in resolve_calls(config, "vec_env_wrapper"):
        env = _apply_wrapper(config, "vec_env_wrapper", wrapper, arguments, env)
    if settings.normalize is not None:
        if unwrap_vec_normalize(env) is not None:
            raise config.origin.error(("normalize",), "vec_env_wrapper already normalises. Give one or the other.")
        option = options_for(config.algorithm).get("gamma")
        gamma = float(config.options.get("gamma", 0.99 if option is None else option.default))
        arguments = {"gamma": gamma, **settings.normalize.model_dump(exclude_none=True)}
        env = _apply_wrapper(config, "normalize", VecNormalize, arguments, env)
    if settings.frame_stack is not None:
        env = _apply_wrapper(config, "frame_stack", VecFrameStack, {"n_stack": settings.frame_stack}, env)
    with as_usage_error(lambda _: f"SB3 cannot use {config.env_id}", NotImplementedError):
        return BaseAlgorithm._wrap_env(env)  # This puts the channels of images first.


def resolve_calls(config: Config, key: str) -> list[tuple[Any, dict[str, Any]]]:
    """Import the classes under ``env_wrapper``, ``vec_env_wrapper`` or ``callback``, each with its arguments."""
    calls = []
    for index, call in enumerate(getattr(config.settings, key)):
        ((path, arguments),) = call.items()
        with located(config.origin, (key, index, path)):
            found = find_class(path, config.classes)
            calls.append((found, _fit_to_signature(path, found, deepcopy(arguments))))
    return calls


def _fit_to_signature(path: str, function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Check the arguments' names, and turn a config's lists into the tuples or arrays that the function declares."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # A builtin may have no signature.
        return arguments
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for name in arguments.keys() - parameters.keys():
            raise UsageError(f"{path} has no argument {name!r}.{suggestion(name, parameters)}")
    for name in arguments.keys() & parameters.keys():
        declared = str(parameters[name].annotation).lower()
        if isinstance(arguments[name], list) and "list" not in declared:
            convert = tuple if "tuple" in declared else np.array if "ndarray" in declared else list
            arguments[name] = convert(arguments[name])
    return arguments


def _apply_wrapper(config: Config, key: str, wrapper: Any, arguments: dict[str, Any], env: _Wrapped) -> _Wrapped:
    name = getattr(wrapper, "__name__", key)
    with reporting_setting_errors(config, key, f"Cannot apply {name} to {config.env_id}"):
        wrapped: _Wrapped = wrapper(env, **arguments)
    if not isinstance(wrapped, VecEnv if isinstance(env, VecEnv) else gymnasium.Env):
        raise config.origin.error((key,), f"{name} gave {type(wrapped).__name__}, which is not a wrapped env.")
    return wrapped


def reporting_setting_errors(config: Config, key: str, problem: str) -> AbstractContextManager[None]:
    """Report a library's error as a mistake in the config, at the line of ``key`` if that is set."""
    place = f"{config.origin.place(key)}: " if getattr(config.settings, key) else ""
    return as_usage_error(lambda _: place + problem, *ARGUMENT_ERRORS)
