"""The networks of ``policies/curiosity.py``."""

from typing import Any

import numpy as np

from sb3_ext._errors import require_finite
from sb3_ext.fused import allowed
from sb3_ext.fused.network import Network
from sb3_ext.fused.optimizer import Optimizer
from sb3_ext.fused.watch import Watch
from sb3_ext.policies.curiosity import Curiosity


class Distillation:
    def __init__(self, model: Any, watch: Watch) -> None:
        networks = model._curiosity
        watch.entries(vars(model), "_curiosity", "_predictor_optimizer")
        allowed.module(networks, [Curiosity], "the curiosity module", watch)
        self._target = Network([networks.target], networks.width, None, watch)
        self._predictor = Network([networks.predictor], networks.width, self._target.n_out, watch)
        self._optimizer = Optimizer(model._predictor_optimizer, self._predictor.parameters, watch)

    def distances(self, whitened: np.ndarray, fit: bool) -> np.ndarray:
        gaps = (self._predictor.forward if fit else self._predictor)(whitened) - self._target(whitened)
        distances: np.ndarray = np.einsum("ij,ij->i", gaps, gaps)
        if fit:
            require_finite(float(distances.sum()), "the predictor's loss")
            self._predictor.backward(gaps * (2 / len(gaps)))
            self._optimizer.step("the predictor's loss")
        return distances


class TwoHeads:
    """An on-policy critic whose body also feeds the head for the bonus's returns."""

    def __init__(self, model: Any, n_in: int, watch: Watch) -> None:
        policy, body = model.policy, model.policy.mlp_extractor.value_net
        self._body = Network([body], n_in, None, watch) if len(body) else None
        width = n_in if self._body is None else self._body.n_out
        self._first = Network([policy.value_net], width, 1, watch)
        self._second = Network([model._curiosity.value_head], width, 1, watch)
        watch.entries(vars(model), "_head_optimizer")
        self._optimizer = Optimizer(model._head_optimizer, self._second.parameters, watch)
        self.parameters = [*([] if self._body is None else self._body.parameters), *self._first.parameters]
        """Those that the policy's optimiser trains."""

    def bonus_values(self, inputs: np.ndarray) -> np.ndarray:
        return self._second(inputs if self._body is None else self._body(inputs)).ravel()

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        latent = inputs if self._body is None else self._body.forward(inputs)
        return self._first.forward(latent).ravel(), self._second.forward(latent).ravel()

    def backward(self, first_slopes: np.ndarray, second_slopes: np.ndarray | None) -> None:
        gradient = self._first.backward(first_slopes, to_inputs=True)
        if second_slopes is not None:
            gradient += self._second.backward(second_slopes, to_inputs=True)
        if self._body is not None:
            self._body.backward(gradient)

    def step_second(self) -> None:
        self._optimizer.step("train/loss")
