"""Capturing an object's plain data, and restoring it into another object that was built the same way.

Networks, functions, files and envs are left to the constructor. A snapshot therefore names no class of this package,
and restoring one breaks no reference between live objects.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import StackedObservations

_PLAIN_TYPES = (type(None), bool, int, float, str, bytes, np.generic, np.random.Generator, np.random.RandomState)
_STATEFUL_TYPES = (ActionNoise, BaseCallback, RunningMeanStd, StackedObservations)
_REFERENCES = frozenset({"parent", "locals", "globals", "class_attributes"})


def is_data(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if _has_custom_factory(value):
        return False
    if isinstance(value, dict):
        return all(map(is_data, value.items()))
    if type(value) in (list, tuple, set, deque):
        return all(map(is_data, value))
    return isinstance(value, _PLAIN_TYPES)


def _has_custom_factory(value: Any) -> bool:
    return isinstance(value, defaultdict) and not isinstance(value.default_factory, type)


def capture(owner: Any, exclude: Collection[str] = ()) -> dict[str, Any]:
    """Return a snapshot of the object's data. Nothing is copied, so store it before the object changes."""
    attributes = {name: value for name, value in vars(owner).items() if name not in _REFERENCES and name not in exclude}
    tables = {name: dict(value) for name, value in attributes.items() if _has_custom_factory(value)}
    return {
        "entries": {name: table for name, table in tables.items() if is_data(table)},
        "data": {name: value for name, value in attributes.items() if is_data(value)},
        "parts": {place: capture(part) for place, part in _children(attributes)},
    }


def restore(owner: Any, snapshot: dict[str, Any]) -> None:
    for place, part in _children(vars(owner)):
        if place in snapshot["parts"]:
            restore(part, snapshot["parts"][place])
    for name, entries in snapshot.get("entries", {}).items():
        if isinstance(table := vars(owner).get(name), dict):
            table.clear()
            table.update(entries)
    for name, value in snapshot["data"].items():
        if type(value) is type(present := vars(owner).get(name)) is list:
            present[:] = value  # The caller may hold a reference to this list, so it is filled in place.
        else:
            vars(owner)[name] = value


def _children(attributes: dict[str, Any]) -> Iterator[tuple[tuple[str, Any], Any]]:
    for name, value in attributes.items():
        members = value.items() if isinstance(value, dict) else enumerate(value if type(value) is list else [value])
        yield from (((name, key), member) for key, member in members if isinstance(member, _STATEFUL_TYPES))
