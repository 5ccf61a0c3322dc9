"""The update of ``algorithms/categorical_dqn.py``. Exponentials are NumPy's, which are vectorised."""

import numpy as np

from sb3_ext._errors import require_finite
from sb3_ext._jit import kernel
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.categorical import EDGE_TOLERANCE
from sb3_ext.functional.masks import masked
from sb3_ext.fused.algorithms.dqn_base import FusedDQNBase
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.nn.critics import action_index

_LOWEST_LOGIT = np.float32(-60)  # This keeps probabilities and their gradients from becoming denormal.


@kernel("void(f4[:, ::1], f4[:, ::1])")
def _subtract_max(logits: np.ndarray, shifted: np.ndarray) -> None:
    for row in range(len(logits)):
        top = logits[row, 0]
        for atom in range(logits.shape[1]):
            top = logits[row, atom] if logits[row, atom] > top else top
        for atom in range(logits.shape[1]):
            gap = logits[row, atom] - top
            shifted[row, atom] = _LOWEST_LOGIT if gap < _LOWEST_LOGIT else gap


@kernel("void(f4[:, ::1])", reorder=True)
def _normalize(masses: np.ndarray) -> None:
    for row in range(len(masses)):
        total = np.float32(0)
        for atom in range(masses.shape[1]):
            total += masses[row, atom]
        for atom in range(masses.shape[1]):
            masses[row, atom] /= total


def softmax(logits: np.ndarray) -> np.ndarray:
    probs = np.empty(logits.shape, np.float32)
    _subtract_max(logits, probs)
    _normalize(np.exp(probs, out=probs))
    return probs


@kernel("f8(f4[::1], f4[::1], f4[:, ::1], f4[::1], f4[:, ::1])", checked=True)
def project(
    rewards: np.ndarray, discounts: np.ndarray, next_probs: np.ndarray, support: np.ndarray, targets: np.ndarray
) -> float:
    """Add the result of ``functional.categorical.project`` to zeroed ``targets``. Return the mean clipped mass."""
    top, clipped = len(support) - 1, 0.0
    density = top / (np.float64(support[top]) - support[0])
    for row in range(len(targets)):
        for atom in range(top + 1):
            position = (rewards[row] + np.float64(discounts[row]) * support[atom] - support[0]) * density
            inside = 0.0 if position < 0 else top if position > top else position
            below = min(int(inside), top - 1) if inside >= 0 else 0
            targets[row, below] += next_probs[row, atom] * (1 - (inside - below))
            targets[row, below + 1] += next_probs[row, atom] * (inside - below)
            clipped += next_probs[row, atom] * (abs(position - inside) > EDGE_TOLERANCE)
    return clipped / len(targets)


@kernel("void(f4[:, ::1], i8, i8[::1])", checked=True)
def _taken_rows(actions: np.ndarray, n_actions: int, rows: np.ndarray) -> None:
    for sample in range(len(rows)):
        rows[sample] = sample * n_actions + action_index(actions[sample, 0], n_actions)


class FusedCategoricalDQN(FusedDQNBase):
    """Here outputs are viewed as ``(batch * actions, atoms)``."""

    def _bind(self) -> None:
        super()._bind()
        network = self._model.q_net
        self._acting.entries(network._buffers, "support")
        allowlist.address(network.support, (self._online.n_atoms,), self._acting)
        self._support = network.support.numpy()

    def _probs(self, outputs: np.ndarray) -> np.ndarray:
        return softmax(outputs.reshape(-1, len(self._support)))

    def _expected(self, probs: np.ndarray, rows: int) -> np.ndarray:
        return np.einsum("ij,j->i", probs, self._support).reshape(rows, -1)  # type: ignore[no-any-return]

    def _q_values(self, outputs: np.ndarray) -> np.ndarray:
        return self._expected(self._probs(outputs), len(outputs))

    def _update(self, batch: EncodedBatch) -> tuple[dict[str, float], np.ndarray]:
        model, count, atoms = self._model, len(batch.rewards), len(self._support)
        self._draw_noise()
        next_probs = self._probs(self._target(batch.next_observations))
        if model.double_q:
            selection_q = self._q_values(self._online(batch.next_observations))
        else:
            selection_q = self._expected(next_probs, count)
        chosen = masked(selection_q, batch.next_mask_bias).argmax(axis=1)
        next_probs = next_probs.take(np.arange(0, selection_q.size, selection_q.shape[1]) + chosen, 0)
        targets = np.zeros((count, atoms), np.float32)
        clipped = project(batch.rewards, batch.discounts, next_probs, self._support, targets)

        outputs, taken = self._online.forward(batch.observations), np.empty(count, np.int64)
        _taken_rows(batch.actions, selection_q.shape[1], taken)
        probs = softmax(outputs.reshape(-1, atoms).take(taken, 0))
        floor = np.float32(model.min_probability)
        losses = -np.einsum("ij,ij->i", targets, np.log(np.maximum(probs, floor) if floor else probs))
        weights = (batch.weights if len(batch.weights) else np.ones(count, np.float32)) / count
        loss = require_finite(float(losses.dot(weights)), "the loss")

        gradient = np.zeros(outputs.shape, np.float32)
        unclamped = targets * (probs >= floor) if floor else targets  # A clamped probability gets no gradient.
        logit_grads = probs * unclamped.sum(axis=1, keepdims=True) - unclamped if floor else probs - targets
        gradient.reshape(-1, atoms)[taken] = logit_grads * weights[:, None]
        self._online.backward(gradient)
        self._q_optimizer.step("the loss", model.max_grad_norm)
        divergences = losses + np.einsum("ij,ij->i", targets, np.log(targets + np.float32(1e-30)))
        return {"loss": loss, "clipped_mass": clipped}, divergences
