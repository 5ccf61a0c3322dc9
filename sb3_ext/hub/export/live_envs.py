"""Reading back how a live env was made and wrapped, without stepping it."""

import inspect
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common import vec_env
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor

from sb3_ext._errors import UsageError
from sb3_ext.config import env_ids
from sb3_ext.config.settings import Normalize
from sb3_ext.hub.export.serializing import Serializer
from sb3_ext.runs.bundles.allowlist import ENV_PACKAGES
from sb3_ext.runs.environments import Env

# These change nothing that the agent sees. AtariWrapper only applies other wrappers, which are described one by one.
_PASSIVE: set[type] = {Monitor, AtariWrapper, vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder}
_PASSIVE |= {wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.RecordEpisodeStatistics}
_PASSIVE |= {wrappers.RecordVideo, wrappers.HumanRendering, wrappers.RenderCollection}


def describe_env(
    outer: vec_env.VecEnv | None, inner: Env | str | None, serializer: Serializer
) -> tuple[str, dict[str, Any]]:
    """Return the env's id and its part of a config entry. ``inner``, if given, replaces the envs inside ``outer``."""
    entry = {} if outer is None else _describe_vec_wrappers(outer, serializer)
    if isinstance(inner, str):
        return inner if ":" in inner else _published_id(env_ids.find_env(inner)), entry
    if inner is None:
        if outer is None:
            raise UsageError(
                "This model has no env. If it is an Agent's, push the Agent, which has its normalisation. "
                "Else pass env=: an id, or an env that is wrapped as it was in training."
            )
        if not isinstance(base := outer.unwrapped, vec_env.DummyVecEnv):
            with closing(_local_copy(base)) as copy:
                return describe_env(outer, copy, serializer)
        inner = base.envs[0]
    spec = _registered_spec(inner.unwrapped.spec)
    return _published_id(spec), entry | _describe_single_env(inner, spec, serializer)


def _published_id(spec: EnvSpec) -> str:
    """Prefix the id with the env's module, since importing that module or its package registers most envs."""
    module = str(getattr(spec.entry_point, "__module__", spec.entry_point)).partition(":")[0]
    return spec.id if module == "__main__" or f"{module}.".startswith(ENV_PACKAGES) else f"{module}:{spec.id}"


def _registered_spec(spec: EnvSpec | None) -> EnvSpec:
    if spec is None:
        raise UsageError(
            "The env has no id, so nobody could make it again. Register it with gymnasium.register(), and train on "
            "gymnasium.make(ID) or pass env=ID."
        )
    return env_ids.find_env(spec.id)


def _local_copy(remote: vec_env.VecEnv) -> Env:
    """Make an env like those that run in other processes. Their spec is all that can be read from here."""
    spec: EnvSpec = remote.get_attr("spec", 0)[0]
    _registered_spec(spec)
    added = tuple(each for each in spec.additional_wrappers if each.name != "Monitor")
    if unrecorded := [each.name for each in added if each.kwargs is None]:
        raise UsageError(
            f"The arguments of {unrecorded[0]} cannot be read from a {type(remote).__name__}. "
            "Pass env=: one Gymnasium env that is wrapped as those in it are."
        )
    return gymnasium.make(replace(spec, additional_wrappers=added))


def _active_wrappers(env: Env | vec_env.VecEnv) -> list[Any]:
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
        key: value for key, value in given if key != "render_mode" and repr(value) != repr(spec.kwargs.get(key, ...))
    }
    with closing(gymnasium.make(spec, max_episode_steps=-1, **kwargs)) as fresh:
        built_in = len(_active_wrappers(fresh))
    layers = _active_wrappers(env)
    time_limit = next((each for each in layers[: built_in + 1] if type(each) is wrappers.TimeLimit), None)
    if (limit := time_limit and time_limit._max_episode_steps) != spec.max_episode_steps:
        kwargs["max_episode_steps"] = limit or -1
    added = [each for each in layers if each is not time_limit][built_in:]
    if any(isinstance(each, wrappers.NormalizeObservation) for each in added):
        raise UsageError("The statistics of NormalizeObservation cannot be published. Normalise with VecNormalize.")
    calls = [_describe_wrapper("env_wrapper", each, serializer) for each in added]
    return {"env_kwargs": serializer.serialize(kwargs, "env_kwargs"), "env_wrapper": calls}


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


def _describe_vec_wrappers(env: vec_env.VecEnv, serializer: Serializer) -> dict[str, Any]:
    layers = _active_wrappers(env)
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
