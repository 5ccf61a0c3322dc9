"""The fused form of the RND networks in ``policies/curiosity.py``."""

import math
from typing import Any

import numpy as np

from sb3_ext.functional import novelty
from sb3_ext.fused.graph.cache import GraphCache
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels.arrays import clip
from sb3_ext.fused.nn.network import Network
from sb3_ext.fused.nn.optimizer import Optimizer
from sb3_ext.policies.curiosity import RNDNetworks


@graph_kernel("void(f4[:, ::1], f8[::1], f8[::1], f8, f8, f4[:, ::1])")
def _whiten(
    inputs: np.ndarray, mean: np.ndarray, variance: np.ndarray, floor: float, limit: float, scores: np.ndarray
) -> None:
    inverse_stds = np.empty(len(mean))
    for column in range(len(mean)):
        inverse_stds[column] = 1 / math.sqrt(variance[column] + floor)
    for row in range(len(inputs)):
        for column in range(len(mean)):
            scores[row, column] = clip((inputs[row, column] - mean[column]) * inverse_stds[column], limit)


@graph_kernel("f8(f4[:, ::1], f4[:, ::1], f4[::1], f4[:, ::1])", reorder=True)
def _squared_distances(predictions: np.ndarray, targets: np.ndarray, distances: np.ndarray, grads: np.ndarray) -> float:
    """Fill ``distances`` and the gradient of their mean, and return their sum."""
    total, factor = 0.0, np.float32(2 / len(targets))
    for row in range(len(targets)):
        distance = np.float32(0)
        for column in range(targets.shape[1]):
            distance += (predictions[row, column] - targets[row, column]) ** 2
        for column in range(targets.shape[1]):
            grads[row, column] = (predictions[row, column] - targets[row, column]) * factor
        distances[row], total = distance, total + float(distance)
    return total


class FusedRND:
    def __init__(self, model: Any, watch: Watch) -> None:
        networks = model._curiosity
        watch.entries(vars(model), "_curiosity", "_predictor_optimizer")
        allowlist.require_module(networks, [RNDNetworks], "the curiosity module", watch)
        self._statistics = networks._buffers
        self._target = Network([networks.target], networks.width, None, watch)
        self._predictor = Network([networks.predictor], networks.width, self._target.n_out, watch)
        self._optimizer = Optimizer(model._predictor_optimizer, self._predictor.parameters, watch)
        self._graphs = GraphCache()

    def prediction_errors(self, inputs: np.ndarray, fit: bool) -> np.ndarray:
        return np.array(self._graphs.run(self._capture, inputs, fit))

    def _capture(self, graph: Graph, inputs: np.ndarray, fit: bool) -> np.ndarray:
        statistics, moments = self._statistics, np.empty((2, inputs.shape[1]))
        graph.before(lambda: np.copyto(moments, (statistics["mean"].numpy(), statistics["variance"].numpy())))
        whitened, distances = graph.empty(*inputs.shape), graph.empty(len(inputs))
        graph.add(_whiten, inputs, *moments, novelty.VARIANCE_FLOOR, novelty.CLIP, whitened)
        targets, predicted = self._target(graph, whitened), self._predictor.forward(graph, whitened)
        total = graph.add(
            _squared_distances, predicted.outputs, targets, distances, grads := graph.empty(*targets.shape)
        )
        if fit:
            graph.require_finite(total, "the predictor's loss")
            predicted.backward(grads)
            self._optimizer.step(graph, "the predictor's loss")
        return distances
