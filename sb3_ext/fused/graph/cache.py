"""Calling a function through the graph that was captured for the shapes of its arguments."""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.memory import MemoryPool

_MAX_GRAPHS = 48


class GraphCache:
    """:param max_bytes: the most memory that is kept between calls. A graph that needs more is captured each time."""

    def __init__(self, max_bytes: float = math.inf) -> None:
        self._pool, self._max_bytes, self._input_bytes = MemoryPool(), max_bytes, 0
        self._graphs: dict[Hashable, tuple[Graph, Any, Any]] = {}

    def run(self, capture: Callable[..., Any], inputs: np.ndarray, *settings: Hashable) -> Any:
        """Run the graph of ``capture(graph, inputs, *settings)`` on a float32 copy of the inputs.

        :param settings: all else that decides which calls the method adds to a graph
        :return: what the method returned. The next run may overwrite its arrays.
        """
        key = capture.__name__, inputs.shape, settings
        graph, copies, outputs = self._graphs.get(key) or self._capture(key, capture, [_like(inputs)], settings)
        copies[0][...] = inputs
        graph.run()
        return outputs

    def run_on_all(
        self, capture: Callable[..., Any], arrays: Sequence[np.ndarray | None], *settings: Hashable, repeats: int = 1
    ) -> Any:
        """Do the same with several arrays, of which some may be ``None``."""
        key = capture.__name__, *settings, *map(getattr, arrays, repeat("shape"), repeat(None))
        graph, copies, outputs = self._graphs.get(key) or self._capture(key, capture, [*map(_like, arrays)], settings)
        for copy, array in zip(copies, arrays, strict=True):
            if copy is not None:
                copy[...] = array
        graph.run(repeats)
        return outputs

    def run_in_place(self, capture: Callable[..., Any], arrays: Any, *settings: Hashable) -> Any:
        """Do the same without copying, for a tuple of contiguous float32 arrays that the caller keeps refilling."""
        key = capture.__name__, settings, id(arrays)  # The cache holds the tuple, so no other can get its id.
        graph, _, outputs = self._graphs.get(key) or self._capture(key, capture, arrays, settings)
        graph.run()
        return outputs

    def _capture(self, key: Hashable, capture: Any, inputs: Any, settings: Any) -> tuple[Graph, Any, Any]:
        graph = Graph(self._pool)
        captured = graph, inputs, capture(graph, *inputs, *settings)
        input_bytes = sum(each.nbytes for each in inputs if each is not None)
        if len(self._graphs) >= _MAX_GRAPHS or self._pool.n_bytes + self._input_bytes + input_bytes > self._max_bytes:
            self._graphs, self._input_bytes = {}, 0  # The sizes keep changing, or this batch is huge.
        if self._pool.n_bytes + input_bytes <= self._max_bytes:
            self._graphs[key], self._input_bytes = captured, self._input_bytes + input_bytes
        return captured


def _like(array: np.ndarray | None) -> np.ndarray | None:
    return None if array is None else np.empty(array.shape, np.float32)
