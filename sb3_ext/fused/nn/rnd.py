"""The fused form of the RND networks in ``policies/curiosity.py``."""

import math
from typing import Any

import numpy as np

from sb3_ext._errors import require_finite
from sb3_ext._jit import kernel
from sb3_ext.functional import novelty
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.network import Network
from sb3_ext.fused.nn.optimizer import Optimizer
from sb3_ext.policies.curiosity import RNDNetworks


@kernel("void(f4[:, ::1], f8[::1], f8[::1], f8, f8, f4[:, ::1])")
def _whiten(
    inputs: np.ndarray, mean: np.ndarray, variance: np.ndarray, floor: float, clip: float, scores: np.ndarray
) -> None:
    if not len(mean) == len(variance) == inputs.shape[1]:
        raise ValueError("Curiosity's statistics do not have one entry for each input.")
    inverse_stds = np.empty(len(mean))
    for column in range(len(mean)):
        inverse_stds[column] = 1 / math.sqrt(variance[column] + floor)
    for row in range(len(inputs)):
        for column in range(len(mean)):
            score = (inputs[row, column] - mean[column]) * inverse_stds[column]
            scores[row, column] = math.copysign(clip, score) if abs(score) > clip else score


@kernel("f8(f4[:, ::1], f4[:, ::1], f4[::1])", reorder=True)
def _squared_distances(predictions: np.ndarray, targets: np.ndarray, distances: np.ndarray) -> float:
    """Fill ``distances``, overwrite ``predictions`` with the gradient of their mean, and return their sum."""
    total, factor = 0.0, np.float32(2 / len(targets))
    for row in range(len(targets)):
        distance = np.float32(0)
        for column in range(targets.shape[1]):
            error = predictions[row, column] - targets[row, column]
            distance += error * error
            predictions[row, column] = error * factor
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

    def prediction_errors(self, inputs: np.ndarray, fit: bool) -> np.ndarray:
        whitened, distances = np.empty(inputs.shape, np.float32), np.empty(len(inputs), np.float32)
        moments = self._statistics["mean"].numpy(), self._statistics["variance"].numpy()
        _whiten(np.ascontiguousarray(inputs, np.float32), *moments, novelty.VARIANCE_FLOOR, novelty.CLIP, whitened)
        grads = (self._predictor.forward if fit else self._predictor)(whitened).copy()
        total = _squared_distances(grads, self._target(whitened), distances)
        if fit:
            require_finite(total, "the predictor's loss")
            self._predictor.backward(grads)
            self._optimizer.step("the predictor's loss")
        return distances


class TwoHeadCritic:
    """An on-policy critic whose body also feeds the head for the bonus's returns."""

    def __init__(self, model: Any, n_in: int, watch: Watch) -> None:
        policy, body = model.policy, model.policy.mlp_extractor.value_net
        self._body = Network([body], n_in, None, watch) if len(body) else None
        width = n_in if self._body is None else self._body.n_out
        self._value_head = Network([policy.value_net], width, 1, watch)
        self._bonus_head = Network([model._curiosity.value_head], width, 1, watch)
        watch.entries(vars(model), "_head_optimizer")
        self._optimizer = Optimizer(model._head_optimizer, self._bonus_head.parameters, watch)
        self.parameters = [*([] if self._body is None else self._body.parameters), *self._value_head.parameters]
        """The parameters that the policy's optimiser trains."""

    def bonus_values(self, inputs: np.ndarray) -> np.ndarray:
        return self._bonus_head(inputs if self._body is None else self._body(inputs)).ravel()

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        latent = inputs if self._body is None else self._body.forward(inputs)
        return self._value_head.forward(latent).ravel(), self._bonus_head.forward(latent).ravel()

    def backward(self, value_grads: np.ndarray, bonus_grads: np.ndarray | None) -> None:
        gradient = self._value_head.backward(value_grads, to_inputs=True)
        if bonus_grads is not None:
            gradient += self._bonus_head.backward(bonus_grads, to_inputs=True)
        if self._body is not None:
            self._body.backward(gradient)

    def step_bonus_head(self) -> None:
        self._optimizer.step("train/loss")
