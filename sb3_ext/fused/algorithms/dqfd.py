"""The update of ``algorithms/dqfd.py``."""

import math
from typing import Any

import numpy as np

from sb3_ext._errors import require_finite
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.masks import masked
from sb3_ext.fused.algorithms.dqn import FusedDQN
from sb3_ext.fused.nn.critics import regression_loss
from sb3_ext.fused.nn.network import parameters_of


class FusedDQfD(FusedDQN):
    def _bind(self) -> None:
        super()._bind()
        trained = parameters_of(self._online.networks)
        self._flat = [(each.weight.detach().numpy().ravel(), each.gradient.numpy().ravel()) for each in trained]

    def _update(self, drawn: Any, /) -> tuple[dict[str, float], np.ndarray]:
        model, (batch, n_step, n_expert) = self._model, drawn
        self._draw_noise()
        targets, n_step_targets = self._targets(batch), self._targets(n_step)
        q_values = self._online.forward(batch.observations)
        one_step_loss, gradient, errors = self._regression(q_values, batch, targets)
        n_step_loss, n_step_gradient, _ = self._regression(q_values, n_step, n_step_targets)
        gradient += np.float32(model.n_step_coef) * n_step_gradient

        rows = np.arange(n_expert)
        expert, weights = batch.actions[rows, 0].astype(np.int64), batch.weights[rows] / len(q_values)
        with_margin = masked(q_values, batch.mask_bias)[rows] + np.float32(model.margin)
        with_margin[rows, expert] = q_values[rows, expert]
        best = with_margin.argmax(axis=1)
        margin_loss = float(weights.dot(with_margin[rows, best] - q_values[rows, expert]))
        margin_grads = np.float32(model.margin_coef) * weights * (best != expert)
        gradient[rows, best] += margin_grads
        gradient[rows, expert] -= margin_grads

        self._online.backward(gradient)
        l2_loss = 0.0
        for weight, grad in self._flat:
            l2_loss += float(weight.dot(weight))
            grad += np.float32(2 * model.l2_coef) * weight
        loss = one_step_loss + model.n_step_coef * n_step_loss + model.margin_coef * margin_loss
        loss += model.l2_coef * l2_loss
        logs = {"one_step_loss": one_step_loss, "n_step_loss": n_step_loss, "margin_loss": margin_loss}
        logs |= {"l2_loss": l2_loss, "loss": require_finite(loss, "the loss")}
        self._q_optimizer.step("the loss", model.max_grad_norm)
        return logs, errors

    def _regression(
        self, q_values: np.ndarray, batch: EncodedBatch, targets: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the loss, its gradient with respect to ``q_values``, and the absolute errors."""
        delta = math.inf if self._model.huber_delta is None else float(self._model.huber_delta)
        gradient, errors = np.empty_like(q_values), np.zeros(len(q_values))
        loss = regression_loss(q_values, batch.actions, targets, batch.weights, delta, 1.0, gradient, errors, 1.0)
        return loss, gradient, errors
