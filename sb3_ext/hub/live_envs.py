"""Reading back how an env was made and wrapped, without stepping it."""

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
from sb3_ext.hub.plain import Describer
from sb3_ext.runs.bundles.allowed import ENV_PACKAGES
from sb3_ext.runs.environments import Env

# These only watch. AtariWrapper only holds others, which are described one by one.
_IDLE = (Monitor, AtariWrapper, wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.RecordEpisodeStatistics)
_IDLE_TOO = (wrappers.RecordVideo, wrappers.HumanRendering, wrappers.RenderCollection)
_IDLE_VECTOR = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


def describe_env(
    outer: vec_env.VecEnv | None, inner: Env | str | None, describer: Describer
) -> tuple[str, dict[str, Any]]:
    """The env's id, and its part of a config entry.

    :param inner: stands for the envs inside ``outer``
    """
    entry = {} if outer is None else _vector_wrappers(outer, describer)
    if isinstance(inner, str):
        return inner if ":" in inner else _published_id(env_ids.find_env(inner)), entry
    if inner is None and outer is None:
        raise UsageError(
            "This model has no env. If it is an Agent's, push the Agent, which has its normalisation. "
            "Else pass env=: an id, or an env that is wrapped as it was in training."
        )
    if inner is None and outer is not None:
        if not isinstance(base := outer.unwrapped, vec_env.DummyVecEnv):
            with closing(_twin_of(base)) as twin:
                return describe_env(outer, twin, describer)
        inner = base.envs[0]
    assert inner is not None
    spec = _registered(inner.unwrapped.spec)
    return _published_id(spec), entry | _single_env(inner, spec, describer)


def _published_id(spec: EnvSpec) -> str:
    """With the module that defines it, since importing that, or its package, is what registers most envs."""
    module = str(getattr(spec.entry_point, "__module__", spec.entry_point)).partition(":")[0]
    return spec.id if module == "__main__" or f"{module}.".startswith(ENV_PACKAGES) else f"{module}:{spec.id}"


def _registered(spec: EnvSpec | None) -> EnvSpec:
    if spec is None:
        raise UsageError(
            "The env has no id, so nobody could make it again. Register it with gymnasium.register(), and train on "
            "gymnasium.make(ID) or pass env=ID."
        )
    return env_ids.find_env(spec.id)


def _twin_of(elsewhere: vec_env.VecEnv) -> Env:
    """Of an env in another process, only its spec can be seen."""
    spec: EnvSpec = elsewhere.get_attr("spec", 0)[0]
    _registered(spec)
    added = tuple(each for each in spec.additional_wrappers if each.name != "Monitor")
    if unrecorded := [each.name for each in added if each.kwargs is None]:
        raise UsageError(
            f"The arguments of {unrecorded[0]} cannot be read from a {type(elsewhere).__name__}. "
            "Pass env=: one Gymnasium env that is wrapped as those in it are."
        )
    return gymnasium.make(replace(spec, additional_wrappers=added))


def _layers(env: Env) -> list[Any]:
    """The wrappers that change something, innermost first."""
    layers = []
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in _IDLE + _IDLE_TOO:
            layers.append(env)
        env = env.env
    return layers[::-1]


def _single_env(env: Env, spec: EnvSpec, describer: Describer) -> dict[str, Any]:
    given = env.unwrapped.spec.kwargs.items()  # type: ignore[union-attr]
    kwargs = {
        key: value for key, value in given if key != "render_mode" and repr(value) != repr(spec.kwargs.get(key, ...))
    }
    with closing(gymnasium.make(spec, max_episode_steps=-1, **kwargs)) as fresh:
        built_in = len(_layers(fresh))
    layers = _layers(env)
    limiter = next((each for each in layers[: built_in + 1] if type(each) is wrappers.TimeLimit), None)
    if (limit := limiter and limiter._max_episode_steps) != spec.max_episode_steps:
        kwargs["max_episode_steps"] = limit or -1
    added = [each for each in layers if each is not limiter][built_in:]
    if any(isinstance(each, wrappers.NormalizeObservation) for each in added):
        raise UsageError("The statistics of NormalizeObservation cannot be published. Normalise with VecNormalize.")
    calls = [_call("env_wrapper", each, describer) for each in added]
    return {"env_kwargs": describer.plain(kwargs, "env_kwargs"), "env_wrapper": calls}


def _call(key: str, wrapper: Any, describer: Describer) -> dict[str, Any]:
    cls = type(wrapper)
    return {describer.name(key, cls): describer.plain(dict(_arguments(wrapper)), cls.__name__)}


def _arguments(wrapper: Any) -> Iterator[tuple[str, Any]]:
    """As the wrapper recorded them, or else as it keeps them."""
    cls, kept = type(wrapper), vars(wrapper)
    for name, parameter in list(inspect.signature(cls.__init__).parameters.items())[2:]:
        found = [kept[each] for each in (name, f"_{name}") if each in kept]
        if name in kept.get("_saved_kwargs", {}):
            yield name, kept["_saved_kwargs"][name]
        elif found:
            yield name, found[0]
        elif parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            raise UsageError(
                f"The argument {name} of the wrapper {cls.__name__} cannot be read back. "
                f"Keep it as self.{name}, or train with `sb3-ext train`, whose config names it."
            )


def normalize_arguments(normalizer: vec_env.VecNormalize) -> dict[str, Any]:
    return {name: getattr(normalizer, name, None) for name in Normalize.model_fields if name != "training"}


def _vector_wrappers(env: vec_env.VecEnv, describer: Describer) -> dict[str, Any]:
    layers: list[Any] = []  # Outermost first.
    while isinstance(env, vec_env.VecEnvWrapper):
        if type(env) not in _IDLE_VECTOR:
            layers.append(env)
        env = env.venv
    entry: dict[str, Any] = {}
    # A config has keys of its own for the outermost three, in this order.
    if layers and type(layers[0]) is vec_env.VecTransposeImage and not layers[0].skip:
        layers.pop(0)
    if layers and type(layers[0]) is vec_env.VecFrameStack and "channels_order" not in _stacking(layers[0]):
        entry["frame_stack"] = _stacking(layers.pop(0))["n_stack"]
    if layers and type(layers[0]) is vec_env.VecNormalize:
        entry["normalize"] = describer.plain(normalize_arguments(layers.pop(0)), "normalize")
    return entry | {"vec_env_wrapper": [_vector_call(each, describer) for each in reversed(layers)]}


def _vector_call(wrapper: Any, describer: Describer) -> dict[str, Any]:
    if type(wrapper) not in (vec_env.VecFrameStack, vec_env.VecNormalize):
        return _call("vec_env_wrapper", wrapper, describer)
    arguments = _stacking(wrapper) if type(wrapper) is vec_env.VecFrameStack else normalize_arguments(wrapper)
    return {describer.name("vec_env_wrapper", type(wrapper)): describer.plain(arguments, "vec_env_wrapper")}


def _stacking(wrapper: vec_env.VecFrameStack) -> dict[str, Any]:
    def orders(stacks: Any) -> Any:
        parts = getattr(stacks, "sub_stacked_observations", None)
        return {key: orders(each) for key, each in parts.items()} if parts else ("last", "first")[stacks.channels_first]

    n_stack = wrapper.stacked_obs.n_stack
    usual = vec_env.StackedObservations(1, n_stack, wrapper.stacked_obs.observation_space)
    order = orders(wrapper.stacked_obs)
    return {"n_stack": n_stack} | ({} if order == orders(usual) else {"channels_order": order})
