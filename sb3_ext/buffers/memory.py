"""Refusing a replay buffer that the machine cannot hold. Its pages are claimed lazily, so it would fail hours in."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from gymnasium import spaces

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(MemoryError, ValueError):
    """NumPy raises ``MemoryError`` for SB3's buffers, so this is caught as that too."""


def machine_bytes() -> int:
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return int(min(limits))


def _bytes_of(space: spaces.Space[Any]) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(_bytes_of, space.spaces.values()))
    return math.prod(space.shape or ()) * (space.dtype.itemsize if space.dtype else 0)


def require_room(
    transitions: int, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], copies: int, extra: int = 0
) -> None:
    """
    :param copies: how many observations are stored with each transition
    :param extra: bytes per transition beyond SB3's layout
    """
    each, available = copies * _bytes_of(observation_space) + _bytes_of(action_space) + 12 + extra, machine_bytes()
    if transitions * each > available:
        raise TooLargeError(
            f"buffer_size={transitions} needs {transitions * each / 1e9:,.1f} GB when full, and this machine has "
            f"{available / 1e9:,.1f} GB. Use a buffer_size well below {available // each}."
        )
