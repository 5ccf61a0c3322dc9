"""Recording and replaying kernel calls, and the memory that they use."""

import math
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext import NonFiniteError
from sb3_ext.fused.graph import cache
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.memory import CACHE_LINE
from sb3_ext.fused.kernels import arrays
from sb3_ext.fused.nn import operations

pytestmark = pytest.mark.quick


def test_scalars_are_read_at_each_run_and_pass_between_kernels():
    graph, factors = Graph(), [2.0]
    total = graph.add(arrays.add_scaled, 1, graph.read(1, lambda: factors[0]), 10)
    result = graph.add(arrays.add_scaled, total, graph.iteration, 100)
    assert result == 0
    assert graph.run()
    assert result == 21
    factors[0] = -1
    graph.run(repeats=3)
    assert result == 191


def test_a_failed_check_ends_the_run_and_names_its_value():
    graph, counted, finished = Graph(), np.zeros(1, np.float32), []
    graph.require_finite(graph.add(arrays.add_scaled, 0, graph.iteration, 1e308), "the product")
    graph.add(arrays.add, counted, np.ones(1, np.float32), counted)
    graph.after(lambda: finished.append(True))
    with pytest.raises(NonFiniteError, match="the product is inf"):
        graph.run(repeats=5)
    assert (counted[0], finished) == (2, [True])


def test_a_graph_keeps_its_arguments_alive():
    graph, values = Graph(), np.ones(10**6, np.float32)
    mean, reference = graph.add(arrays.negative_mean, values[1:]), weakref.ref(values)
    del values
    graph.run()
    assert mean == -1
    del graph
    assert reference() is None


@given(st.lists(st.tuples(st.sampled_from([0, 1, 100, 150, 5000]), st.integers(0, 4)), max_size=40))
def test_arrays_share_memory_only_once_every_view_is_dropped(requests):
    graph, held = Graph(), {}
    for size, place in requests:
        array = graph.empty(2, size)
        assert array.size == 0 or array.ctypes.data % CACHE_LINE == 0
        assert not any(np.shares_memory(array, other) for other in held.values())
        held[place] = array.T[:, 1].reshape(-1)  # Only a view of a view is kept.
        del array
    assert graph._pool.n_bytes <= 7 * sum(8 * size + CACHE_LINE for size in {size for size, _ in requests})


def test_the_cache_captures_once_for_each_shape_and_stays_small():
    graphs, shapes = cache.GraphCache(), []

    def doubled(graph, matrix):
        shapes.append(matrix.shape)
        return operations.add(graph, matrix, matrix)

    for rows in [1, 2, 1, 2, *range(3, 200)]:
        assert graphs.run(doubled, np.full((rows, 2), math.sqrt(rows))) == pytest.approx(2 * math.sqrt(rows))
    assert shapes == [(rows, 2) for rows in range(1, 200)]
    assert len(graphs._graphs) <= cache._MAX_GRAPHS
