"""The update of ``algorithms/dqfd.py``."""

from typing import Any

import numpy as np

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.fused.algorithms.dqn import FusedDQN
from sb3_ext.fused.algorithms.off_policy import Update
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels import arrays, optimizers
from sb3_ext.fused.kernels.critics import action_index
from sb3_ext.fused.nn import operations


@graph_kernel("f8(f4[:, ::1], f4[:, ::1], f4[::1], i8, f4, f8, f4[:, ::1], f4, f4[:, ::1])", checked=True)
def _margin_loss(
    q_values: np.ndarray,
    actions: np.ndarray,
    weights: np.ndarray,
    n_expert: int,
    margin: np.float32,
    margin_coef: float,
    n_step_gradient: np.ndarray,
    n_step_coef: np.float32,
    gradient: np.ndarray,
) -> float:
    """Return the margin loss. Add its gradient and that of the n-step loss to ``gradient``."""
    count, width, loss = len(q_values), q_values.shape[1], 0.0
    for row in range(count):
        for action in range(width):
            gradient[row, action] += n_step_coef * n_step_gradient[row, action]
    for row in range(n_expert):
        expert, best, top = action_index(actions[row, 0], width), 0, np.float32(-np.inf)
        for action in range(width):
            value = q_values[row, action] if action == expert else q_values[row, action] + margin
            if value > top:
                best, top = action, value
        loss += weights[row] * (top - q_values[row, expert]) / count
        if best != expert:
            gradient[row, best] += margin_coef * weights[row] / count
            gradient[row, expert] -= margin_coef * weights[row] / count
    return loss


class FusedDQfD(FusedDQN):
    def _arrays(self, drawn: Any) -> tuple[Any, ...]:
        return *self._encoded(drawn.one_step), *self._encoded(drawn.n_step), np.array([drawn.n_expert])

    def _capture_update(self, graph: Graph, *given: Any) -> Update:
        model, (*fields, n_expert, (double_q,)) = self._model, given
        batch, n_step = EncodedBatch(*fields[: len(fields) // 2]), EncodedBatch(*fields[len(fields) // 2 :])
        n_expert_rows, margin, n_step_coef, margin_coef, l2_coef = graph.read(
            5, lambda: (n_expert[0], model.margin, model.n_step_coef, model.margin_coef, model.l2_coef)
        )
        self._draw_noise(graph)
        one_step_fit, n_step_fit = self._regression(graph, batch, double_q), self._regression(graph, n_step, double_q)
        q_values, backward = self._online.forward(graph, batch.observations)
        gradient, n_step_gradient = one_step_fit.gradient(q_values), n_step_fit.gradient(q_values)
        expert = operations.add(graph, q_values, batch.mask_bias), batch.actions, batch.weights, n_expert_rows
        margin_loss = graph.add(_margin_loss, *expert, margin, margin_coef, n_step_gradient, n_step_coef, gradient)
        backward(gradient)
        l2_loss = graph.add(optimizers.l2_penalty, self._q_optimizer.table, l2_coef)

        logs = {"one_step_loss": one_step_fit.loss, "n_step_loss": n_step_fit.loss, "margin_loss": margin_loss}
        loss = one_step_fit.loss
        for coef, part in ((n_step_coef, n_step_fit.loss), (margin_coef, margin_loss), (l2_coef, l2_loss)):
            loss = graph.add(arrays.add_scaled, loss, coef, part)
        self._step(graph, loss)
        return logs | {"l2_loss": l2_loss, "loss": loss}, one_step_fit.errors
