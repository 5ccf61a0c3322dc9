"""What an env remembers from earlier episodes, and so lacks after its current episode has been replayed."""

import pickle
import random
import re
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import PurePath
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from sb3_ext.resuming.env_attributes import Attribute, attributes_of
from sb3_ext.resuming.env_values import digest, is_plain, mutable_ids, nested

Memory: TypeAlias = dict[str, dict[str, Any]]

_SCALARS = (type(None), bool, int, float, str, np.generic)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_HANDLE_NAME = re.compile(r"(^|[._])(pid|port|fd|uuid|handle|client_?(id)?)s?$|\.id$|[a-z]ClientId$")
_RANDOM_NAME = re.compile("random|rng|^rand|^choice$")
_MOST_STORED_BYTES = 2 * 10**6  # For each attribute. A larger one is only compared.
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
    memory: Memory = {}
    shared = _sharing(present := attributes_of(env))
    for path, (value, _, _) in present.items():
        initial, initial_id = _initial[id(env)].get(path, (None, 0))
        entry = memory.setdefault(path, {"digest": digest(value), "initial": initial, "shared_with": shared[path]})
        entry["in_place"] = id(value) == initial_id
        is_changed = entry["digest"] != initial or isinstance(value, _SCALARS)
        if entry["digest"] and (isinstance(value, _GENERATORS) or (is_changed and _is_storable(value))):
            entry["value"] = pickle.dumps(value)
    return memory


def _is_storable(value: Any) -> bool:
    """Text is left out, since it may name a temporary file that is gone with its process."""
    size = 0
    for item in nested(value):
        size += item.nbytes if isinstance(item, np.ndarray) else 8
        if size > _MOST_STORED_BYTES or isinstance(item, str | bytes):
            return False
    return is_plain(value)


def _sharing(attributes: dict[str, Attribute]) -> dict[str, set[str]]:
    """Return for each path the others that lead to the same list or array, as ``self.row = self.table[i]`` does."""
    holders, shared = defaultdict[int, set[str]](set), defaultdict[str, set[str]](set)
    for path, attribute in attributes.items():
        for identity in mutable_ids(attribute.value):
            holders[identity].add(path)
    for paths in {frozenset(paths) for paths in holders.values() if len(paths) > 1}:
        for path in paths:
            shared[path] |= paths - {path}
    return shared


def unreadable(env: Any) -> dict[str, Any]:
    """Return the objects whose state cannot be compared with a checkpoint's, by their paths."""
    return {path: each.value for path, each in attributes_of(env).items() if digest(each.value) is None}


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
            if is_randomness or (_starts_alike(env, path, entry) and not _is_handle(path, value, entry)):
                _put(attribute, value, entry["in_place"] or bool(entry["shared_with"]))
    return differences(env, memory)


def differences(env: Any, memory: Memory) -> list[str]:
    """Return the paths of the attributes that are not as they were at the checkpoint."""
    shared = _sharing(present := attributes_of(env))
    unshared = [
        path for path, entry in memory.items() if entry["shared_with"] & present.keys() != shared[path] & memory.keys()
    ]
    return _differing(env, memory, present) + [path for path in unshared if path in present]


def _differing(env: Any, memory: Memory, present: dict[str, Attribute]) -> list[str]:
    paths = []
    for path in {**memory, **present}:
        entry, attribute = memory.get(path, {"digest": None, "initial": None}), present.get(path)
        if entry["digest"] == (None if attribute is None else digest(attribute.value)):
            continue
        if _starts_alike(env, path, entry) or not _belongs_to_process(path, entry, attribute):
            paths.append(path)
    return paths


def _starts_alike(env: Any, path: str, entry: dict[str, Any]) -> bool:
    return bool(entry["initial"] == _initial[id(env)].get(path, (None, 0))[0])


def _is_handle(path: str, value: Any, entry: dict[str, Any]) -> bool:
    """Whether it may be a port or a process id, whose old value would break the env."""
    starts_unset = type(value) is int and entry["initial"] in (None, digest(None), digest(-1))
    return starts_unset or bool(_HANDLE_NAME.search(path))


def _belongs_to_process(path: str, entry: dict[str, Any], attribute: Attribute | None) -> bool:
    """Whether an attribute that was built with another value is one such as a clock time, a port or a file's name."""
    if attribute is None or entry["digest"] is None:  # Only one of the two envs was built with it.
        return True
    if isinstance(attribute.owner, type | ModuleType) and entry["digest"] != entry["initial"]:
        return False  # Training changes it, and so may an earlier env in this process have done.
    if isinstance(value := attribute.value, float):
        return value > _EARLIEST_CLOCK_TIME
    if isinstance(value, int | str):
        return bool(_HANDLE_NAME.search(path)) or not _is_built_at_random(attribute.owner)
    return isinstance(value, PurePath | datetime | None)


def _is_built_at_random(owner: Any) -> bool:
    """Whether the object's constructor draws random numbers, so that an attribute may be a level and not a job's id."""
    codes = (getattr(vars(cls).get("__init__"), "__code__", None) for cls in type(owner).__mro__)
    return any(_RANDOM_NAME.search(name) for code in codes if code for name in code.co_names)


def _put(attribute: Attribute, value: Any, in_place: bool) -> None:
    """Change the attribute in the way that the env did, so that other references to the same object stay right."""
    present, owner, name = attribute
    if in_place or isinstance(value, _GENERATORS):
        value = _written_into(present, value)
    if value is not present:
        (setattr if isinstance(owner, type) else object.__setattr__)(owner, name, value)


def _written_into(present: Any, value: Any) -> Any:
    """Return ``present`` with the value's content, or the value itself if ``present`` cannot take that."""
    match present if type(present) is type(value) else None:
        case np.random.Generator():
            present.bit_generator.__setstate__(value.bit_generator.__getstate__())
        case np.random.RandomState() | random.Random():
            present.__setstate__(value.__getstate__())
        case np.ndarray() if (present.shape, present.dtype) == (value.shape, value.dtype):
            present[...] = value
        case dict():
            entries = {key: _written_into(present.get(key), item) for key, item in value.items()}
            present.clear()
            present.update(entries)
        case list() | deque():
            items = [*map(_written_into, present, value), *islice(value, len(present), None)]
            present.clear()
            present.extend(items)
        case set():
            present.clear()
            present.update(value)
        case _:
            return value
    return present
