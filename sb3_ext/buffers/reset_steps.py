"""The slots of a replay buffer that hold a vector env's reset steps, which are no transitions and are never drawn.

A reset step is stored as an episode of one step, so no n-step window, hindsight goal or burn-in reaches it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sb3_ext.buffers import ring

FORMAT_WITHOUT = 1
"""A buffer with no reset step is saved in this format, which earlier releases open too."""


class HoldsResetSteps:
    """The base of the buffers that can hold them. One that has never held any has none of these attributes itself."""

    _is_reset: np.ndarray | None = None
    """It has the shape ``(row, env)``."""
    _n_resets = 0
    _incoming_resets: np.ndarray | bool = False


@contextmanager
def marking(buffer: Any, resets: np.ndarray) -> Iterator[None]:
    """Within the block, what ``add`` is given for these envs is a reset step. A subclass's ``add`` need not know."""
    if buffer._is_reset is None:
        buffer._is_reset = ring.allocate(buffer, dtype=bool)
    if buffer.size() and not buffer.dones[buffer.pos - 1, resets].all():  # The envs were stepped outside training.
        buffer._end_episodes()
    buffer._incoming_resets = resets
    try:
        yield
    finally:
        del buffer._incoming_resets


def record(buffer: Any) -> np.ndarray:
    """Mark the row that is about to be written, and return which of its slots may be drawn."""
    row: np.ndarray = buffer._is_reset[buffer.pos]
    overwritten = np.count_nonzero(row)
    row[:] = buffer._incoming_resets
    buffer._n_resets += int(np.count_nonzero(row) - overwritten)
    return ~row


def forget(buffer: Any) -> None:
    vars(buffer).pop("_is_reset", None)
    vars(buffer).pop("_n_resets", None)


def drawable(buffer: Any) -> np.ndarray | bool:
    """Return a flag for each slot in use, or ``True`` for all."""
    return True if buffer._is_reset is None else ~buffer._is_reset[: buffer.size()].ravel()


def count_transitions(buffer: Any) -> int:
    return int(buffer.size() * buffer.n_envs - buffer._n_resets)


def uniform_slots(buffer: Any, count: int) -> np.ndarray:
    """Draw transitions with replacement. No more than every second step is a reset, so few rounds are needed."""
    if not count_transitions(buffer):
        raise ValueError("Cannot sample from a replay buffer that holds only reset steps.")
    size, slots = buffer.size() * buffer.n_envs, np.empty(0, np.int64)
    while len(slots) < count:
        drawn = np.random.randint(0, size, size=2 * count, dtype=np.int64)
        slots = np.concatenate([slots, drawn[~buffer._is_reset.take(drawn)]])
    return slots[:count]


def saved_attributes(buffer: Any, format_version: int) -> dict[str, Any]:
    """Return the attributes to pickle. A release that would train on reset steps refuses ``format_version``."""
    if buffer._n_resets:
        return {**vars(buffer), "format_version": format_version}
    kept = {name: value for name, value in vars(buffer).items() if name not in ("_is_reset", "_n_resets")}
    return {**kept, "format_version": FORMAT_WITHOUT}
