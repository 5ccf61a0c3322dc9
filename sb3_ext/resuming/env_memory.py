"""What an env remembers from earlier episodes, and so lacks after its current episode has been replayed."""

import pickle
import random
import weakref
from collections import deque
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from sb3_ext.resuming.env_attributes import Attribute, attributes_of, digest, is_plain

Memory: TypeAlias = dict[str, dict[str, Any]]

_SCALARS = (type(None), bool, int, float, str, np.generic)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_EARLIEST_CLOCK_TIME = 1e9  # `time.time()` passed this in 2001.
# For each env, the digest and the id that each attribute had before the env's first training in this process.
_initial: dict[int, dict[str, tuple[bytes | None, int]]] = {}


def note_initial_state(env: Any) -> None:
    if id(env) not in _initial:
        _initial[id(env)] = {path: (digest(each.value), id(each.value)) for path, each in attributes_of(env).items()}
        weakref.finalize(env, _initial.pop, id(env))


def capture(env: Any) -> Memory:
    """Return a digest of each attribute, and a copy of the plain data that training has changed."""
    note_initial_state(env)
    memory = {}
    for path, (value, _, _) in attributes_of(env).items():
        initial, initial_id = _initial[id(env)].get(path, (None, 0))
        memory[path] = entry = {"digest": digest(value), "initial": initial, "in_place": id(value) == initial_id}
        is_changed = entry["digest"] != initial or isinstance(value, _SCALARS)
        if entry["digest"] and (isinstance(value, _GENERATORS) or (is_changed and is_plain(value))):
            entry["value"] = pickle.dumps(value)
    return memory


def unreadable(env: Any) -> dict[str, Any]:
    """Return the objects whose state cannot be compared with a checkpoint's, by their paths."""
    others = ((path, each.value) for path, each in attributes_of(env).items() if not is_plain(each.value))
    return {path: value for path, value in others if digest(value) is None}


def restore(env: Any, memory: Memory) -> list[str]:
    """Put back the plain data that differs from the checkpoint's, and return the paths of all that still differs."""
    note_initial_state(env)
    present = attributes_of(env)
    siblings = {path.rpartition(".")[0]: each.owner for path, each in present.items() if each.owner is not None}
    for path in _differing(env, memory, present):
        if "value" not in (entry := memory.get(path, {})):
            continue
        parent, _, name = path.rpartition(".")
        attribute = present.get(path, Attribute(None, siblings.get(parent) if name.isidentifier() else None, name))
        # What cannot be set stays as it is, and is named in the result.
        with suppress(AttributeError, ImportError, TypeError, ValueError):
            value = pickle.loads(entry["value"])
            is_randomness = isinstance(value, _GENERATORS) or name == "_np_random_seed"
            if is_randomness or (_starts_alike(env, path, entry) and not _is_handle(value, entry)):
                _put(attribute, value, entry["in_place"])
    return differences(env, memory)


def differences(env: Any, memory: Memory) -> list[str]:
    """Return the paths of the attributes that are not as they were at the checkpoint."""
    return _differing(env, memory, attributes_of(env))


def _differing(env: Any, memory: Memory, present: dict[str, Attribute]) -> list[str]:
    paths = []
    for path in {**memory, **present}:
        entry, attribute = memory.get(path, {"digest": None, "initial": None}), present.get(path)
        if entry["digest"] == (None if attribute is None else digest(attribute.value)):
            continue
        if _starts_alike(env, path, entry) or not _belongs_to_process(entry, attribute):
            paths.append(path)
    return paths


def _starts_alike(env: Any, path: str, entry: dict[str, Any]) -> bool:
    return bool(entry["initial"] == _initial[id(env)].get(path, (None, 0))[0])


def _is_handle(value: Any, entry: dict[str, Any]) -> bool:
    """Whether it may be a port, a process id or a temporary path, whose old value would break the env."""
    return type(value) in (int, str) and entry["initial"] in (None, digest(None))


def _belongs_to_process(entry: dict[str, Any], attribute: Attribute | None) -> bool:
    """Whether an attribute that was built with another value is one such as a clock time, a port or a file's name."""
    if attribute is None or entry["digest"] is None:  # Only one of the two envs was built with it.
        return True
    if isinstance(attribute.owner, type | ModuleType) and entry["digest"] != entry["initial"]:
        return False  # Training changes it, and so may an earlier env in this process have done.
    if isinstance(value := attribute.value, float):
        return value > _EARLIEST_CLOCK_TIME
    return isinstance(value, int | str | PurePath | datetime | None)


def _put(attribute: Attribute, value: Any, in_place: bool) -> None:
    """Change the attribute in the way that the env did, so that other references to the same object stay right."""
    present, owner, name = attribute
    match present if type(present) is type(value) else None:
        case np.random.Generator():
            present.bit_generator.__setstate__(value.bit_generator.__getstate__())
        case np.random.RandomState() | random.Random():
            present.__setstate__(value.__getstate__())
        case np.ndarray() if in_place and present.shape == value.shape:
            present[...] = value
        case list() | deque() | dict() | set() if in_place:
            present.clear()
            (present.update if isinstance(present, dict | set) else present.extend)(value)
        case _:
            (setattr if isinstance(owner, type) else object.__setattr__)(owner, name, value)
