"""The data that an object holds, taken out of it and put back into one that was built alike.

Networks, functions, files and envs are left to the constructor. So a snapshot names no class of this package, and
putting one back breaks no link between live objects.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import StackedObservations

_ATOMS = (type(None), bool, int, float, str, bytes, np.generic, np.random.Generator, np.random.RandomState)
_HOLDERS = (ActionNoise, BaseCallback, RunningMeanStd, StackedObservations)
_LINKS = frozenset({"parent", "locals", "globals", "class_attributes"})


def is_data(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if _holds_a_function(value):
        return False
    if isinstance(value, dict):
        return all(map(is_data, value.items()))
    if type(value) in (list, tuple, set, deque):
        return all(map(is_data, value))
    return isinstance(value, _ATOMS)


def _holds_a_function(value: Any) -> bool:
    return isinstance(value, defaultdict) and not isinstance(value.default_factory, type)


def take(holder: Any, leaving: Collection[str] = ()) -> dict[str, Any]:
    """Nothing is copied, so store the result before the object moves on."""
    attributes = {name: value for name, value in vars(holder).items() if name not in _LINKS and name not in leaving}
    tables = {name: dict(value) for name, value in attributes.items() if _holds_a_function(value)}
    return {
        "entries": {name: table for name, table in tables.items() if is_data(table)},
        "data": {name: value for name, value in attributes.items() if is_data(value)},
        "parts": {place: take(part) for place, part in _parts(attributes)},
    }


def put_back(holder: Any, snapshot: dict[str, Any]) -> None:
    for place, part in _parts(vars(holder)):
        if place in snapshot["parts"]:
            put_back(part, snapshot["parts"][place])
    for name, entries in snapshot.get("entries", {}).items():
        if isinstance(table := vars(holder).get(name), dict):
            table.clear()
            table.update(entries)
    for name, value in snapshot["data"].items():
        if type(value) is type(present := vars(holder).get(name)) is list:
            present[:] = value  # The caller may have lent this list, to read it afterwards.
        else:
            vars(holder)[name] = value


def _parts(attributes: dict[str, Any]) -> Iterator[tuple[tuple[str, Any], Any]]:
    for name, value in attributes.items():
        members = value.items() if isinstance(value, dict) else enumerate(value if type(value) is list else [value])
        yield from (((name, key), member) for key, member in members if isinstance(member, _HOLDERS))
