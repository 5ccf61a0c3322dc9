"""What the engines of the DQN family share."""

from typing import Any

import numpy as np
from stable_baselines3.dqn.policies import DQNPolicy, MultiInputPolicy, QNetwork

from sb3_ext.functional.masks import masked
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.off_policy import FusedOffPolicy
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.q_network import QStreams
from sb3_ext.policies import ExtDQNMultiInputPolicy, ExtDQNPolicy
from sb3_ext.policies.dqn import ExtQNetwork


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1])", checked=True)
def _take_greedy(q_values: np.ndarray, outputs: np.ndarray, taken: np.ndarray) -> None:
    """Copy each row's atoms of the action with the largest value. As in torch, NaN counts as the largest."""
    atoms = taken.shape[1]
    for row in range(len(taken)):
        best = 0
        for action in range(1, q_values.shape[1]):
            if q_values[row, action] > q_values[row, best] or np.isnan(q_values[row, action]):
                best = action
        for atom in range(atoms):
            taken[row, atom] = outputs[row, best * atoms + atom]


class FusedDQNBase(FusedOffPolicy):
    _policies = (DQNPolicy, MultiInputPolicy, ExtDQNPolicy, ExtDQNMultiInputPolicy)

    def _bind(self) -> None:
        self._online, self._target = self._streams("q_net", self._acting), self._streams("q_net_target", self._training)
        self._q_optimizer = self._optimizer(self._model.policy, self._online.parameters)

    def _streams(self, name: str, watch: Watch) -> QStreams:
        return QStreams(*self._member(name, (QNetwork, ExtQNetwork), watch), int(self._model.action_space.n), watch)

    def _settings(self) -> tuple[bool]:
        return (bool(self._model.double_q),)

    def _draw_noise(self, graph: Graph) -> None:
        self._online.set_noise(graph, True)
        self._target.set_noise(graph, True)

    def _q_values(self, graph: Graph, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def _next_outputs(self, graph: Graph, batch: Any, double_q: bool) -> np.ndarray:
        """Return the target network's ``(batch, atoms)`` outputs for the best legal action of each next observation."""
        outputs, taken = (
            self._target(graph, batch.next_observations),
            graph.empty(len(batch.rewards), self._online.n_atoms),
        )
        q_values = self._q_values(graph, self._online(graph, batch.next_observations) if double_q else outputs)
        graph.add(_take_greedy, operations.add(graph, q_values, batch.next_mask_bias), outputs, taken)
        return taken

    def _step(self, graph: Graph, loss: Scalar) -> None:
        graph.require_finite(loss, "the loss")
        self._q_optimizer.step(graph, "the loss", graph.attributes(self._model, "max_grad_norm"))

    def _act(self, graph: Graph, inputs: np.ndarray, deterministic: bool) -> np.ndarray:
        self._online.set_noise(graph, not deterministic)
        return self._q_values(graph, self._online(graph, inputs))

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray:
        actions: np.ndarray = masked(self._graphs.run(self._act, inputs, deterministic), bias).argmax(axis=1)
        return actions

    def explore(self, observations: Observations) -> Any:
        return self._graphs.run(self._act, self._encode(observations), False).argmax(1)
