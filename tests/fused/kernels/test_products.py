"""Matrix products of any shape and layout, against NumPy's in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.kernels import activations, simd
from sb3_ext.fused.nn.operations import NO_VECTOR, Epilogue, multiply
from tests.support import ROOT
from tests.support.kernels import seeds

sizes = st.integers(1, 40) | st.sampled_from([63, 64, 65, 255, 256, 257, 300, 530])
flags = st.booleans()


def surrounded(generator, rows, columns, is_transposed=False):
    """Return a matrix, and the larger one around it, whose NaN shows any read or write beyond the matrix."""
    shape = (columns, rows) if is_transposed else (rows, columns)
    whole = np.full((shape[0] + 2, shape[1] + 3), np.nan, np.float32)
    whole[1:-1, 1:-2] = generator.normal(size=shape)
    return whole[1:-1, 1:-2].T if is_transposed else whole[1:-1, 1:-2], whole


def product(seed, rows, depth, columns, transposed, has_bias, adds, function, n_threads):
    generator, graph = np.random.default_rng(seed), Graph()
    graph.n_threads = n_threads
    a, b = surrounded(generator, rows, depth, transposed[0])[0], surrounded(generator, depth, columns, transposed[1])[0]
    (out, whole), saved = surrounded(generator, rows, columns), surrounded(generator, rows, columns)[0]
    bias = generator.normal(size=columns).astype(np.float32) if has_bias else NO_VECTOR
    total = a.astype(np.float64) @ b + (bias if has_bias else 0) + adds * out
    expected = {activations.RELU: np.maximum(total, 0), activations.MULTIPLY: total * saved}.get(function, total)
    multiply(graph, a, b, out, bias=bias, adds=adds, epilogue=Epilogue(function, saved=saved))
    graph.run()
    assert np.isnan(whole).sum() == whole.size - out.size
    return out, expected


@pytest.mark.quick
@settings(max_examples=300)
@example(0, 530, 300, 530, (True, False), True, True, activations.RELU)
@example(0, 270, 530, 257, (False, True), False, False, activations.MULTIPLY)
@given(
    seeds,
    *[sizes] * 3,
    st.tuples(flags, flags),
    flags,
    flags,
    st.sampled_from([activations.IDENTITY, activations.RELU, activations.MULTIPLY]),
)
def test_any_shape_layout_and_epilogue(seed, rows, depth, columns, transposed, has_bias, adds, function):
    given = seed, rows, depth, columns, transposed, has_bias, adds, function
    found, expected = product(*given, n_threads=1)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=4e-6 * depth**0.5 + 1e-7 * depth * 4)
    np.testing.assert_array_equal(product(*given, n_threads=2 + seed % 3)[0], found)


@pytest.mark.quick
def test_shapes_that_do_not_fit_never_reach_a_kernel():
    a, b = np.zeros((5, 3), np.float32), np.zeros((3, 20), np.float32)
    for operands in [(a, a), (a, b, np.zeros((5, 19), np.float32))]:
        with pytest.raises(ValueError, match="expected an array of the shape"):
            multiply(Graph(), *operands)
    with pytest.raises(TypeError, match="does not fit blocked_product"):
        multiply(Graph(), a, b.astype(np.float64))


# This gives vectors the width that they have on the other kind of processor, in instructions that this one has.
OTHER_WIDTH = f"""
import numba, unittest.mock
with unittest.mock.patch.object(numba.config, "CPU_FEATURES", {"+avx512f" if simd.LANES == 16 else ""!r}):
    from sb3_ext.fused.kernels import simd
assert simd.LANES != {simd.LANES}
"""


@pytest.mark.parametrize(
    ("program", "variables", "tests"),
    [
        ("", {"NUMBA_CPU_NAME": "generic"}, ["kernels", "nn", "algorithms", "test_replay.py"]),
        (OTHER_WIDTH, {}, ["kernels/test_products.py", "kernels/test_activations.py"]),
    ],
    ids=["generic", "other width"],
)
def test_the_kernels_on_another_target(program, variables, tests, tmp_path):
    command = [sys.executable, "-c", f"{program}\nimport pytest, sys; sys.exit(pytest.main(sys.argv[1:]))"]
    command += ["-xq", "-m", "quick", "-p", "no:cacheprovider", *(f"tests/fused/{name}" for name in tests)]
    environment = os.environ | variables | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
