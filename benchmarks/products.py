"""The fused backend's matrix products against ``torch.mm``, on one thread and in training's three layouts."""

import time
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.tables import Rows, ratio

_SHAPES = ((64, 17, 64), (64, 64, 64), (128, 128, 128), (256, 256, 256), (256, 400, 300), (512, 512, 512))
_SHAPES += ((1024, 1024, 1024),)


def _seconds(function: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return time.perf_counter() - start


def rows(rounds: int) -> Rows:
    from sb3_ext._jit import compile_kernels
    from sb3_ext.fused.graph.capture import Graph
    from sb3_ext.fused.nn.operations import multiply

    torch.set_num_threads(1)
    compile_kernels()
    yield ["Batch × inputs × outputs", "Forward", "Gradient of the inputs", "Gradient of the weights"]  # noqa: RUF001
    for batch, n_in, n_out in _SHAPES:
        inputs, weight, gradient = torch.randn(batch, n_in), torch.randn(n_out, n_in), torch.randn(batch, n_out)
        cells, repeats = [], max(1, 2 * 10**8 // (batch * n_in * n_out))
        for a, b in ((inputs, weight.T), (gradient, weight), (gradient.T, inputs)):
            out, graph = a @ b, Graph()
            multiply(graph, a.numpy(), b.numpy(), out.numpy())
            contestants = partial(torch.mm, a, b, out=out), graph.run
            times = [[_seconds(each, repeats) for each in contestants] for _ in range(5 * rounds + 1)]
            cells.append(ratio(*map(list, zip(*times[1:], strict=True))))
        yield [f"{batch} × {n_in} × {n_out}", *cells]  # noqa: RUF001
