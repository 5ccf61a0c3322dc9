"""Refusing a replay buffer that will not fit in memory. Its pages are allocated lazily, so it would fail late."""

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


def bytes_of(space: spaces.Space[Any]) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(bytes_of, space.spaces.values()))
    return math.prod(space.shape or ()) * (space.dtype.itemsize if space.dtype else 0)


def require_memory(
    transitions: int, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], copies: int, extra: int = 0
) -> None:
    """Raise ``TooLargeError`` if the full buffer would exceed the machine's memory.

    :param copies: how many observations are stored with each transition
    :param extra: bytes per transition beyond SB3's layout
    """
    row_bytes, available = copies * bytes_of(observation_space) + bytes_of(action_space) + 12 + extra, machine_bytes()
    if transitions * row_bytes > available:
        raise TooLargeError(
            f"buffer_size={transitions} needs {transitions * row_bytes / 1e9:,.1f} GB when full, and this machine has "
            f"{available / 1e9:,.1f} GB. Use a buffer_size well below {available // row_bytes}."
        )
