"""Sizing and digesting the values that an env holds, at a cost that stays small even if one is a dataset."""

import hashlib
import pickle
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ext.resuming.snapshots import is_data

_MOST_ITEMS = 2000
_LARGE_ARRAY_BYTES = 10**6
# The rest of MuJoCo's data follows from these, or is timings and scratch memory.
_MUJOCO_STATE = "time qpos qvel act qacc_warmstart ctrl qfrc_applied xfrc_applied mocap_pos mocap_quat userdata"


def nested(value: Any) -> Iterator[Any]:
    """Yield the value, and all that lies in its containers, except a dict's keys. This never ends on a cycle."""
    waiting = [iter([value])]
    while waiting:
        for item in waiting.pop():
            yield item
            if isinstance(item, dict | list | tuple | set | deque):
                waiting.append(iter(item.values() if isinstance(item, dict) else item))


def is_large(value: Any) -> bool:
    """Whether it is a container with too many items to look at each of them in Python."""
    return any(True for _ in islice(nested(value), _MOST_ITEMS, None))


def is_plain(value: Any) -> bool:
    with suppress(RecursionError):  # A container may hold itself.
        return is_data(value)
    return False


def mutable_ids(value: Any) -> set[int]:
    """Return the identities of the value's containers and array memory, or of the first of them if it is large."""
    found = set()
    for item in islice(nested(value), _MOST_ITEMS):
        while isinstance(item, np.ndarray) and isinstance(item.base, np.ndarray):
            item = item.base
        if isinstance(item, dict | list | set | deque | np.ndarray):
            found.add(id(item))
    return found


def digest(value: Any) -> bytes | None:
    """Return a hash of the value's state, or ``None`` if that cannot be read, as for a Box2D world or a socket."""
    pickler = _StatePickler(SimpleNamespace(write=(hashed := hashlib.sha256()).update), protocol=4)
    pickler.fast = True  # Otherwise the bytes depend on which equal parts are the same object.
    try:
        # The order of a set of strings differs between processes.
        pickler.dump(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
    except Exception:  # An object's own pickling code can raise anything.
        return None
    return hashed.digest()


class _StatePickler(pickle.Pickler):
    """Leaves out memory addresses and timings, which differ between processes whose state is the same."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and value.nbytes > _LARGE_ARRAY_BYTES and not value.dtype.hasobject:
            state: Any = value.shape, value.dtype.str, _checksum(value)
        elif isinstance(value, torch.Tensor):
            state = value.detach().cpu().numpy()
        elif isinstance(value, BaseAlgorithm | torch.nn.Module):
            state = (value.policy if isinstance(value, BaseAlgorithm) else value).state_dict()
        elif type(value).__name__ == "MjData":
            state = [getattr(value, name) for name in _MUJOCO_STATE.split()]
        else:
            return NotImplemented
        return list, ([state],)


def _checksum(array: np.ndarray) -> int | None:
    """An array that is read-only, or mapped from a file, is taken for a dataset and is not read."""
    if isinstance(array, np.memmap) or not array.flags.writeable:
        return None
    return zlib.crc32(array.ravel("K").view(np.uint8).data)
