"""Finding an environment: in Gymnasium's registry, or as the user's own class or factory."""

import difflib
import re
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeAlias

import gymnasium
from gymnasium.envs.registration import EnvSpec

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.config.imports import find_callable, require_module
from sb3_ext.config.plain_data import is_stored_as_is
from sb3_ext.config.user_code import is_local, local_path_of, path_of

EnvSource: TypeAlias = str | Callable[..., gymnasium.Env[Any, Any]]
"""An id, ``"module:Env-v0"``, ``"module:Class"`` or ``"module:factory"``; or the class or the factory itself."""


class UserEnvSpec(EnvSpec):
    """A class or a factory that is not registered."""


def named_env(env: EnvSource) -> tuple[str, dict[str, Any]]:
    """Return the env's name in a config, and as overrides the keywords of a ``partial`` if a config can hold them."""
    if isinstance(env, str):
        return env, {}
    if not callable(env):
        raise UsageError(
            f"env must be an id, a class or a factory, since several envs are made from it; got a {type(env).__name__} "
            "object. Pass its class, with its arguments as env_kwargs."
        )
    overrides: dict[str, Any] = {}
    if isinstance(env, partial) and not env.args and is_stored_as_is(env.keywords):
        overrides, env = {f"env_kwargs.{key}": value for key, value in env.keywords.items()}, env.func
    path = path_of(env)
    return local_path_of(env) if without_module(path) in gymnasium.registry else path, overrides


def without_module(env_id: str) -> str:
    return env_id.rpartition(":")[2]


def registered(env_id: str) -> EnvSpec | None:
    """Return the env's spec, or ``None`` if there is none. The module of a ``module:Env-v0`` is imported first."""
    module, _, name = env_id.rpartition(":")
    if is_local(env_id):
        return None
    if module:
        require_module(module)
    elif name not in gymnasium.registry and find_spec("ale_py"):
        require_module("ale_py")
    return gymnasium.registry.get(name)


def find_env(env_id: str) -> EnvSpec:
    if (spec := registered(env_id)) is not None:
        return spec
    name = without_module(env_id)
    if name != env_id and name.replace(".", "_").isidentifier():
        return UserEnvSpec(name, find_callable(env_id))
    versions = [known for known in gymnasium.registry if _stem(known) == _stem(name)]
    hint = f" Did you mean {versions[-1]!r}?" if versions else suggestion(name, gymnasium.registry)
    raise UsageError(f"There is no env {name!r}.{hint or ' For your own, write module:Class or module:Env-v0.'}")


def is_atari(spec: EnvSpec) -> bool:
    return "AtariEnv" in str(spec.entry_point) and not isinstance(spec, UserEnvSpec)


def closest_spelling(name: str, known: Iterable[str]) -> str | None:
    """Return the known id that differs from ``name`` by no more than a typo, if there is one."""
    by_lower_case = {each.lower(): each for each in known if _may_be_typo(name, each)}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.86)
    return by_lower_case[nearest[0]] if nearest else None


def _may_be_typo(first: str, second: str) -> bool:
    """An added word or another number means a related env and not a typo, as in Maze5-v0, Maze6-v0 and Maze5Hard-v0."""
    numbers = [re.findall(r"\d+", _stem(each)) for each in (first, second)]
    return abs(len(first) - len(second)) <= 3 and numbers[0] == numbers[1]


def differ_in_version(first: str, second: str) -> bool:
    """Whether the ids are the same except for their version numbers."""
    return re.sub(r"-v\d+$", "-v", first) == re.sub(r"-v\d+$", "-v", second)


def _stem(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id).lower()
