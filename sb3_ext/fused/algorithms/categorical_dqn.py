"""The update of ``algorithms/categorical_dqn.py``."""

import numpy as np

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.categorical import EDGE_TOLERANCE
from sb3_ext.fused.algorithms.dqn_base import FusedDQNBase
from sb3_ext.fused.algorithms.off_policy import Update
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.kernels import activations
from sb3_ext.fused.kernels.critics import action_index
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.operations import Epilogue

_LOWEST_LOGIT = np.float32(activations.LOWEST_EXPONENT)  # No probability then becomes 0, or denormal.


@graph_kernel("void(f4[:, ::1], f4[:, ::1])")
def _subtract_max(logits: np.ndarray, shifted: np.ndarray) -> None:
    for row in range(len(logits)):
        top = logits[row, 0]
        for atom in range(logits.shape[1]):
            top = logits[row, atom] if logits[row, atom] > top else top
        for atom in range(logits.shape[1]):
            gap = logits[row, atom] - top
            shifted[row, atom] = _LOWEST_LOGIT if gap < _LOWEST_LOGIT else gap


@graph_kernel("void(f4[:, ::1])", reorder=True)
def _normalize(masses: np.ndarray) -> None:
    for row in range(len(masses)):
        total = np.float32(0)
        for atom in range(masses.shape[1]):
            total += masses[row, atom]
        for atom in range(masses.shape[1]):
            masses[row, atom] /= total


def softmax(graph: Graph, logits: np.ndarray) -> np.ndarray:
    graph.add(_subtract_max, logits, probs := graph.empty(*logits.shape))
    operations.apply(graph, Epilogue(activations.EXP), probs, probs)
    graph.add(_normalize, probs)
    return probs


@graph_kernel("f8(f4[::1], f4[::1], f4[:, ::1], f4[::1], f4[:, ::1])", checked=True)
def project(
    rewards: np.ndarray, discounts: np.ndarray, next_probs: np.ndarray, support: np.ndarray, targets: np.ndarray
) -> float:
    """Fill ``targets`` as ``functional.categorical.project`` does, and return the mean clipped mass."""
    top, clipped = len(support) - 1, 0.0
    density = top / (np.float64(support[top]) - support[0])
    for row in range(len(targets)):
        for atom in range(top + 1):
            targets[row, atom] = 0
        for atom in range(top + 1):
            position = (rewards[row] + np.float64(discounts[row]) * support[atom] - support[0]) * density
            inside = 0.0 if position < 0 else top if position > top else position
            below = min(int(inside), top - 1) if inside >= 0 else 0
            targets[row, below] += next_probs[row, atom] * (1 - (inside - below))
            targets[row, below + 1] += next_probs[row, atom] * (inside - below)
            clipped += next_probs[row, atom] * (abs(position - inside) > EDGE_TOLERANCE)
    return clipped / len(targets)


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1])", checked=True)
def _take(outputs: np.ndarray, actions: np.ndarray, taken: np.ndarray) -> None:
    """Copy each row's atoms of its action."""
    atoms = taken.shape[1]
    for row in range(len(taken)):
        start = atoms * action_index(actions[row, 0], outputs.shape[1] // atoms)
        for atom in range(atoms):
            taken[row, atom] = outputs[row, start + atom]


@graph_kernel("f8(f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[::1], f4, f8[::1], f4[:, ::1])")
def _cross_entropy(
    probs: np.ndarray,
    targets: np.ndarray,
    actions: np.ndarray,
    weights: np.ndarray,
    floor: np.float32,
    divergences: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return the weighted mean loss. Fill each row's KL divergence, and the gradient of all the network's outputs."""
    (count, atoms), total = probs.shape, 0.0
    for row in range(count):
        loss = entropy = unclamped = 0.0
        for atom in range(atoms):
            prob, target = probs[row, atom], targets[row, atom]
            loss -= target * np.log(floor if prob < floor else prob)
            entropy -= target * np.log(target) if target > 0 else 0
            unclamped += 0 if prob < floor else target  # A clamped probability gets no gradient.
        weight, start = (weights[row] if len(weights) else 1.0) / count, atoms * int(actions[row, 0])
        divergences[row], total = loss - entropy, total + weight * loss
        for column in range(gradient.shape[1]):
            gradient[row, column] = 0
        for atom in range(atoms):
            target = 0 if probs[row, atom] < floor else targets[row, atom]
            gradient[row, start + atom] = weight * (probs[row, atom] * unclamped - target)
    return total


class FusedCategoricalDQN(FusedDQNBase):
    def _bind(self) -> None:
        super()._bind()
        network = self._model.q_net
        self._acting.entries(network._buffers, "support")
        allowlist.address(network.support, (self._online.n_atoms,), self._acting)
        self._support = network.support.numpy()

    def _q_values(self, graph: Graph, outputs: np.ndarray) -> np.ndarray:
        probs = softmax(graph, outputs.reshape(-1, len(self._support)))
        return operations.multiply(graph, probs, self._support[None].T).reshape(len(outputs), -1)

    def _update(self, graph: Graph, batch: EncodedBatch, double_q: bool) -> Update:
        model, shape = self._model, (len(batch.rewards), len(self._support))
        self._draw_noise(graph)
        next_probs, targets = softmax(graph, self._next_outputs(graph, batch, double_q)), graph.empty(*shape)
        clipped = graph.add(project, batch.rewards, batch.discounts, next_probs, self._support, targets)

        outputs, backward = self._online.forward(graph, batch.observations)
        graph.add(_take, outputs, batch.actions, logits := graph.empty(*shape))
        given = (
            softmax(graph, logits),
            targets,
            batch.actions,
            batch.weights,
            graph.attributes(model, "min_probability"),
        )
        divergences, gradient = np.zeros(len(outputs)), graph.empty(*outputs.shape)
        loss = graph.add(_cross_entropy, *given, divergences, gradient)
        backward(gradient)
        self._step(graph, loss)
        return {"loss": loss, "clipped_mass": clipped}, divergences
