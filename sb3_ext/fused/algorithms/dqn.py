"""The update of ``algorithms/dqn.py``."""

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.fused.algorithms.dqn_base import FusedDQNBase
from sb3_ext.fused.algorithms.off_policy import Update
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.nn import critics


class FusedDQN(FusedDQNBase):
    def _regression(self, graph: Graph, batch: EncodedBatch, double_q: bool) -> critics.Regression:
        targets = critics.td_targets(graph, batch, self._next_outputs(graph, batch, double_q))
        return critics.Regression(graph, self._model, batch, targets, squared_scale=0.5)

    def _update(self, graph: Graph, batch: EncodedBatch, double_q: bool) -> Update:
        self._draw_noise(graph)
        regression = self._regression(graph, batch, double_q)
        q_values, backward = self._online.forward(graph, batch.observations)
        backward(regression.gradient(q_values))
        self._step(graph, regression.loss)
        return {"loss": regression.loss}, regression.errors
