"""The one place that builds environments: for training, evaluation, video, tuning and the Hub."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias, TypeVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import _patch_env  # type: ignore[attr-defined]
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, unwrap_vec_normalize

from sb3_ext._errors import UsageError, as_usage_error, suggestion
from sb3_ext.config import env_ids
from sb3_ext.config.arrays import with_loaded_arrays
from sb3_ext.config.config import Config
from sb3_ext.config.imports import find_class
from sb3_ext.config.options import located, options_for
from sb3_ext.features.info_masks import InfoMasks
from sb3_ext.loops.spaces import check_spaces
from sb3_ext.loops.vec_envs import FastDummyVecEnv
from sb3_ext.policies.offsets import named_spaces
from sb3_ext.runs import user_envs
from sb3_ext.runs.env_processes import EnvProcess
from sb3_ext.runs.memory import EnvGauge
from sb3_ext.runs.normalized_parts import is_normalized
from sb3_ext.runs.subprocess_vec_env import SubprocessVecEnv

Env: TypeAlias = gymnasium.Env[Any, Any]
_Wrapped = TypeVar("_Wrapped", Env, VecEnv)

# gymnasium.make reports a wrong argument by any of these, and so do the wrappers.
ARGUMENT_ERRORS = (gymnasium.error.Error, TypeError, ValueError, AssertionError, KeyError, NotImplementedError)


def make_env(config: Config, render_mode: str | None = None, innermost: Callable[[Env], Env] | None = None) -> Env:
    """Make one env with the config's wrappers, whose observations are neither normalised nor stacked.

    :param innermost: wraps the env before anything else does, to see its own steps and rewards
    """
    settings, spec = config.settings, find_spec(config)
    kwargs = with_loaded_arrays(settings.env_kwargs | ({"render_mode": render_mode} if render_mode else {}))
    with reporting_setting_errors(config, "env_kwargs", f"Cannot make {spec.id}"):
        if isinstance(spec, env_ids.UserEnvSpec):
            env = user_envs.create(spec.entry_point, spec.id, kwargs)  # type: ignore[arg-type]
        else:
            env = _patch_env(gymnasium.make(spec, **kwargs))
    monitor_kwargs = {key: tuple(each) if type(each) is list else each for key, each in settings.monitor_kwargs.items()}
    with _closing_on_error([env]):
        env = _apply_wrapper(config, "monitor_kwargs", Monitor, monitor_kwargs, innermost(env) if innermost else env)
        for wrapper, arguments in resolve_calls(config, "env_wrapper"):
            env = _apply_wrapper(config, "env_wrapper", wrapper, arguments, env)
    return InfoMasks(env) if config.uses_action_masks and not env.has_wrapper_attr("action_masks") else env


def find_spec(config: Config) -> EnvSpec:
    if config.env_refusal is not None:
        raise UsageError(config.env_refusal)
    try:
        return env_ids.find_env(config.env_id)
    except UsageError as error:
        name = env_ids.without_module(config.env_id)
        raise type(error)(f"{error} Pass the env as env= from Python, or as --env MODULE:{name}.") from None


def make_vec_env(
    config: Config,
    n_envs: int,
    seed: int | None,
    make: Callable[[int], Env] | None = None,
    processes: Sequence[EnvProcess] = (),
) -> VecEnv:
    """Make the envs as the model sees them, with fresh normalisation statistics."""
    raw = make_raw_vec_env(config, n_envs, seed, make, processes)
    with _closing_on_error([raw]):
        return wrap_for_model(config, raw)


def make_raw_vec_env(
    config: Config,
    n_envs: int,
    seed: int | None,
    make: Callable[[int], Env] | None = None,
    processes: Sequence[EnvProcess] = (),
) -> VecEnv:
    """Make the envs with the config's ``vec_env_wrapper``, whose observations are neither normalised nor stacked.

    :param make: makes the env with an index, in place of ``make_env``
    :param processes: one for each env, or none to keep the envs in this process
    """
    if processes:
        with_masks = config.uses_action_masks and config.algorithm.is_off_policy()
        remote = SubprocessVecEnv(processes, partial(_checked_env, config, make), seed or 0, with_masks=with_masks)
        with _closing_on_error([remote]):
            return _with_vec_wrappers(config, remote, seed)
    envs = [_checked_env(config, make, 0)]
    with _closing_on_error(envs):
        gauge = EnvGauge(config, n_envs)
        while len(envs) < n_envs:
            with reporting_further_copy(config, len(envs)):
                envs.append(make(len(envs)) if make else make_env(config))
            gauge.check(len(envs) - 1)
        return vectorize(config, envs, seed)


def _checked_env(config: Config, make: Callable[[int], Env] | None, index: int) -> Env:
    with _closing_on_error([env := make(index) if make else make_env(config)]):
        # A vec_env_wrapper may convert a space that the model does not take, but only one that DummyVecEnv can store.
        if not (config.settings.vec_env_wrapper and _is_storable(env.observation_space)):
            _check_spaces(config, env)
    return env


def vectorize(config: Config, envs: list[Env], seed: int | None) -> VecEnv:
    """Put envs from ``make_env`` into a ``VecEnv``, and apply the config's ``vec_env_wrapper``."""
    with as_usage_error(lambda _: f"SB3 cannot use {config.env_id}", NotImplementedError, MemoryError):
        env: VecEnv = FastDummyVecEnv([partial(envs.__getitem__, index) for index in range(len(envs))])
    return _with_vec_wrappers(config, env, seed)


def _with_vec_wrappers(config: Config, env: VecEnv, seed: int | None) -> VecEnv:
    if isinstance(env.observation_space, spaces.Dict):  # VecNormalize edits it, and it may belong to the env's class.
        env.observation_space = deepcopy(env.observation_space)
    if seed is not None:
        env.seed(seed)
    for wrapper, arguments in resolve_calls(config, "vec_env_wrapper"):
        env = _apply_wrapper(config, "vec_env_wrapper", wrapper, arguments, env)
    _check_spaces(config, env)
    return env


def wrap_for_model(config: Config, env: VecEnv) -> VecEnv:
    """Normalise, stack frames, and put the channels of images first.

    Replay stores the observations that ``VecNormalize`` was given, so off-policy, those must have their final shape.
    """
    normalize, frame_stack = config.settings.normalize, config.settings.frame_stack
    if normalize is not None and config.algorithm.is_off_policy() and not config.normalizes_each_frame:
        if frame_stack not in (None, 1):
            env, frame_stack = _stacked(config, env, frame_stack), None
        unnormalized = (part for key, part in named_spaces(env.observation_space) if not is_normalized(normalize, key))
        if any(map(_has_channels_last, unnormalized)):
            env = _channels_first(config, env)
    return _channels_first(config, _stacked(config, _normalized(config, env), frame_stack))


def _normalized(config: Config, env: VecEnv) -> VecEnv:
    if (normalize := config.settings.normalize) is None:
        return env
    if unwrap_vec_normalize(env) is not None:
        raise config.origin.error(("normalize",), "vec_env_wrapper already normalises. Give one or the other.")
    if normalize.norm_obs and not isinstance(space := env.observation_space, spaces.Box | spaces.Dict):
        problem = f"Cannot apply VecNormalize to the observations of {config.env_id}, which are {space}."
        raise config.origin.error(("normalize",), f"{problem} For its rewards alone, set normalize.norm_obs=false.")
    option = options_for(config.algorithm).get("gamma")
    gamma = float(config.options.get("gamma", 0.99 if option is None else option.default))
    arguments = {"gamma": gamma, **normalize.model_dump(exclude_none=True)}
    return _apply_wrapper(config, "normalize", VecNormalize, arguments, env)


def _stacked(config: Config, env: VecEnv, count: int | None) -> VecEnv:
    if count is None:
        return env
    for key, part in named_spaces(env.observation_space):
        if not (isinstance(part, spaces.Box) and part.shape):
            found = str(part) if key is None else f"{part} under {key!r}"
            problem = f"frame_stack needs Box observations with at least one axis, and {config.env_id} has {found}."
            cure = "Add the env_wrapper gymnasium.wrappers.FlattenObservation."
            raise config.origin.error(("frame_stack",), f"{problem} {cure}")
    return _apply_wrapper(config, "frame_stack", VecFrameStack, {"n_stack": count}, env)


def _has_channels_last(space: Any) -> bool:
    return is_image_space(space) and not is_image_space_channels_first(space)


def _channels_first(config: Config, env: VecEnv) -> VecEnv:
    with as_usage_error(lambda _: f"SB3 cannot use {config.env_id}", NotImplementedError, AssertionError):
        return BaseAlgorithm._wrap_env(env)


def _is_storable(space: spaces.Space[Any]) -> bool:
    parts = space.spaces if isinstance(space, spaces.Tuple) else [part for _, part in named_spaces(space)]
    return all(part.shape is not None for part in parts)


def _check_spaces(config: Config, env: Env | VecEnv) -> None:
    with as_usage_error(lambda _: f"Cannot use {config.env_id}", NotImplementedError, ValueError):
        check_spaces(env.observation_space, env.action_space)


@contextmanager
def reporting_further_copy(config: Config, n_open: int) -> Iterator[None]:
    """The same code has just made an env, so a failure comes from the copies that are open."""
    try:
        yield
    except Exception as error:
        raise config.origin.error(
            ("n_envs",),
            f"Only {n_open} of the n_envs={config.settings.n_envs} copies of {config.env_id} can be opened "
            f"({type(error).__name__}: {error}). Set n_envs={n_open}, and eval_freq=0, as evaluations need one more.",
        ) from error


@contextmanager
def _closing_on_error(envs: Iterable[Env | VecEnv]) -> Iterator[None]:
    """An env that was left open might hold a port or a lock, and so fail the next attempt in this process."""
    try:
        yield
    except BaseException:
        for env in envs:
            env.close()
        raise


def resolve_calls(config: Config, key: str) -> list[tuple[Any, dict[str, Any]]]:
    """Import the classes under ``env_wrapper``, ``vec_env_wrapper`` or ``callback``, each with its arguments."""
    calls = []
    for index, call in enumerate(getattr(config.settings, key)):
        ((path, arguments),) = call.items()
        if config.env_refusal is not None and config.classes is not None and path not in config.classes:
            raise UsageError(config.env_refusal)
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
