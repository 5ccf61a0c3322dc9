"""Reading back how a live env was made and wrapped, without stepping it."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common import vec_env
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor

from sb3_ext._errors import UsageError
from sb3_ext.config import env_ids
from sb3_ext.config.env_ids import EnvSource
from sb3_ext.config.settings import Normalize
from sb3_ext.config.user_code import is_from_script
from sb3_ext.features.info_masks import InfoMasks
from sb3_ext.runs.bundles.allowlist import ENV_PACKAGES
from sb3_ext.runs.environments import Env
from sb3_ext.runs.live.arguments import constructor_arguments
from sb3_ext.runs.live.serializing import Serializer

LiveEnv: TypeAlias = vec_env.VecEnv | Env | EnvSource

# These change nothing that the agent sees. AtariWrapper only applies other wrappers, which are described one by one.
_PASSIVE: set[type] = {Monitor, AtariWrapper, vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder}
_PASSIVE |= {wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.RecordEpisodeStatistics}
_PASSIVE |= {wrappers.RecordVideo, wrappers.HumanRendering, wrappers.RenderCollection, InfoMasks}


def describe_env(
    outer: vec_env.VecEnv | None,
    inner: Env | EnvSource | None,
    serializer: Serializer,
    env_kwargs: Mapping[str, Any] | None = None,
) -> tuple[str, dict[str, Any]]:
    """Return the env's name and its part of a config entry.

    :param inner: it replaces the envs inside ``outer``
    :param env_kwargs: they replace those that would be read back
    """
    entry = describe_vec_wrappers(outer, serializer)
    if inner is None:
        return _describe_own_envs(outer, serializer, env_kwargs)
    given = {} if env_kwargs is None else serializer.serialize(env_kwargs, "env_kwargs")
    if not isinstance(inner, gymnasium.Env):
        name, bound = env_ids.named_env(inner)
        found = env_ids.find_env(name)
        kwargs = {key.removeprefix("env_kwargs."): value for key, value in bound.items()}
        kwargs = serializer.serialize(kwargs, "env_kwargs") | given
        return name if ":" in name else _published_id(found), entry | {"env_kwargs": kwargs}
    if inner.unwrapped.spec is None:
        kwargs = constructor_arguments(inner.unwrapped, serializer) if env_kwargs is None else given
        calls = _describe_wrappers(active_wrappers(inner), serializer)
        return env_ids.named_env(type(inner.unwrapped))[0], entry | {"env_kwargs": kwargs, "env_wrapper": calls}
    spec = env_ids.find_env(inner.unwrapped.spec.id)
    entry |= _describe_single_env(inner, spec, serializer)
    return _published_id(spec), entry | {"env_kwargs": entry["env_kwargs"] | given}


def _describe_own_envs(
    outer: vec_env.VecEnv | None, serializer: Serializer, env_kwargs: Mapping[str, Any] | None
) -> tuple[str, dict[str, Any]]:
    if outer is None:
        raise UsageError(
            "This model has no env. If it is an Agent's, push the Agent, which has its normalisation. "
            "Else pass env=: an id, a class, or an env that is wrapped as it was in training."
        )
    if not isinstance(base := outer.unwrapped, vec_env.DummyVecEnv):
        with closing(gymnasium.make(_remote_spec(base))) as copy:
            return describe_env(outer, copy, serializer, env_kwargs)
    if not callable(source := getattr(base, "made_from", None)):
        return describe_env(outer, base.envs[0], serializer, env_kwargs)
    # A script's factory would mean nothing to a later process, but the class of the env that it made may.
    if not isinstance(source, type) and is_from_script(env_ids.named_env(source)[0]):
        with suppress(UsageError):
            return describe_env(outer, base.envs[0], serializer, env_kwargs)
    return describe_env(outer, source, serializer, env_kwargs)


def _published_id(spec: EnvSpec) -> str:
    """Prefix the id with the env's module, since importing that module or its package registers most envs."""
    module = str(getattr(spec.entry_point, "__module__", spec.entry_point)).partition(":")[0]
    return spec.id if module == "__main__" or f"{module}.".startswith(ENV_PACKAGES) else f"{module}:{spec.id}"


def _remote_spec(remote: vec_env.VecEnv) -> EnvSpec:
    """The spec is all that can be read of envs that run in other processes."""
    spec: EnvSpec | None = remote.get_attr("spec", 0)[0]
    if spec is None:
        raise UsageError(
            f"The envs of a {type(remote).__name__} cannot be read back unless they have an id. "
            "Pass env=: their class, a factory, or one Gymnasium env that is wrapped as they are."
        )
    env_ids.find_env(spec.id)
    added = tuple(each for each in spec.additional_wrappers if each.name != "Monitor")
    if unrecorded := [each.name for each in added if each.kwargs is None]:
        raise UsageError(
            f"The arguments of {unrecorded[0]} cannot be read from a {type(remote).__name__}. "
            "Pass env=: one Gymnasium env that is wrapped as those in it are."
        )
    return replace(spec, additional_wrappers=added)


def active_wrappers(env: Env | vec_env.VecEnv) -> list[Any]:
    """List the wrappers that change what the agent sees or does, innermost first."""
    layers = []
    while isinstance(env, gymnasium.Wrapper | vec_env.VecEnvWrapper):
        if type(env) not in _PASSIVE:
            layers.append(env)
        env = env.env if isinstance(env, gymnasium.Wrapper) else env.venv
    return layers[::-1]


def _describe_single_env(env: Env, spec: EnvSpec, serializer: Serializer) -> dict[str, Any]:
    given = env.unwrapped.spec.kwargs.items()  # type: ignore[union-attr]
    kwargs = {
        key: each for key, each in given if key != "render_mode" and not _is_same(each, spec.kwargs.get(key, ...))
    }
    with closing(gymnasium.make(spec, max_episode_steps=-1, **kwargs)) as fresh:
        built_in = len(active_wrappers(fresh))
    layers = active_wrappers(env)
    time_limit = next((each for each in layers[: built_in + 1] if type(each) is wrappers.TimeLimit), None)
    if (limit := time_limit and time_limit._max_episode_steps) != spec.max_episode_steps:
        kwargs["max_episode_steps"] = limit or -1
    calls = _describe_wrappers([each for each in layers if each is not time_limit][built_in:], serializer)
    return {"env_kwargs": serializer.serialize(kwargs, "env_kwargs"), "env_wrapper": calls}


def _is_same(first: Any, second: Any) -> bool:
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(first) == repr(second)


def _describe_wrappers(added: list[Any], serializer: Serializer) -> list[dict[str, Any]]:
    if any(isinstance(each, wrappers.NormalizeObservation) for each in added):
        raise UsageError("The statistics of NormalizeObservation cannot be stored. Normalise with VecNormalize.")
    return [_describe_wrapper("env_wrapper", each, serializer) for each in added]


def _describe_wrapper(key: str, wrapper: Any, serializer: Serializer) -> dict[str, Any]:
    cls = type(wrapper)
    readers: dict[type, Any] = {vec_env.VecFrameStack: _stack_arguments, vec_env.VecNormalize: normalize_arguments}
    arguments = dict(readers.get(cls, _arguments)(wrapper))
    return {serializer.class_path(key, cls): serializer.serialize(arguments, cls.__name__)}


def _arguments(wrapper: Any) -> Iterator[tuple[str, Any]]:
    """Read each argument from Gymnasium's record of the constructor call, or else from an attribute of its name."""
    cls, attributes = type(wrapper), vars(wrapper)
    for name, parameter in list(inspect.signature(cls.__init__).parameters.items())[2:]:
        found = [attributes[each] for each in (name, f"_{name}") if each in attributes]
        if name in attributes.get("_saved_kwargs", {}):
            yield name, attributes["_saved_kwargs"][name]
        elif found:
            yield name, found[0]
        elif parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            raise UsageError(
                f"The argument {name} of the wrapper {cls.__name__} cannot be read back. "
                f"Keep it as self.{name}, or train with `sb3-ext train`, whose config names it."
            )


def normalize_arguments(normalizer: vec_env.VecNormalize) -> dict[str, Any]:
    return {name: getattr(normalizer, name, None) for name in Normalize.model_fields if name != "training"}


def describe_vec_wrappers(env: vec_env.VecEnv | None, serializer: Serializer) -> dict[str, Any]:
    if env is None:
        return {}
    layers = active_wrappers(env)
    entry: dict[str, Any] = {}
    # A config has keys of its own for these three wrappers, if they are the outermost and in this order.
    if layers and type(layers[-1]) is vec_env.VecTransposeImage and not layers[-1].skip:
        layers.pop()
    if layers and type(layers[-1]) is vec_env.VecFrameStack and "channels_order" not in _stack_arguments(layers[-1]):
        entry["frame_stack"] = _stack_arguments(layers.pop())["n_stack"]
    if layers and type(layers[-1]) is vec_env.VecNormalize:
        entry["normalize"] = serializer.serialize(normalize_arguments(layers.pop()), "normalize")
    return entry | {"vec_env_wrapper": [_describe_wrapper("vec_env_wrapper", each, serializer) for each in layers]}


def _stack_arguments(wrapper: vec_env.VecFrameStack) -> dict[str, Any]:
    def orders(stacks: Any) -> Any:
        parts = getattr(stacks, "sub_stacked_observations", None)
        return {key: orders(each) for key, each in parts.items()} if parts else ("last", "first")[stacks.channels_first]

    n_stack = wrapper.stacked_obs.n_stack
    default = vec_env.StackedObservations(1, n_stack, wrapper.stacked_obs.observation_space)
    order = orders(wrapper.stacked_obs)
    return {"n_stack": n_stack} | ({} if order == orders(default) else {"channels_order": order})
