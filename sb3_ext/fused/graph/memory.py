"""Memory for the intermediate arrays of graphs. Reusing it keeps an update within the processor's caches."""

import weakref
from typing import Any

import numpy as np

CACHE_LINE = 64


class MemoryPool:
    """Hands out a block again once the capturing code has dropped every view of it.

    Graphs that never run at the same time can share a pool. They keep its blocks alive, and it does not.
    """

    def __init__(self) -> None:
        self._blocks: list[tuple[weakref.ref[np.ndarray], weakref.ref[np.ndarray]]] = []

    @property
    def n_bytes(self) -> int:
        return sum(len(block) for reference, _ in self._blocks if (block := reference()) is not None)

    def take(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a block for a graph to keep, and an aligned float32 vector within it."""
        needed, block = 4 * size + CACHE_LINE, None
        self._blocks = [each for each in self._blocks if each[0]() is not None]
        for index in reversed(range(len(self._blocks))):  # The block that was used last is likeliest to be cached.
            candidate, view = (reference() for reference in self._blocks[index])
            if view is None and candidate is not None and needed <= len(candidate) <= 2 * needed:
                block = candidate
                del self._blocks[index]
                break
        if block is None:
            block = np.empty(needed + needed // 8, np.uint8)  # A slightly larger batch then fits too.
        # Since its own base is no array, NumPy makes this vector the base of all its views.
        vector = np.frombuffer(block.data, np.float32, size, -block.ctypes.data % CACHE_LINE)
        self._blocks.append((weakref.ref(block), weakref.ref(vector)))
        return block, vector


def owner(array: Any) -> Any:
    """Return the object that keeps an array's memory allocated. Holding it does not keep a pool's block in use."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array
