"""The update of ``algorithms/dqn.py``."""

import numpy as np

from sb3_ext._jit import kernel
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.masks import masked
from sb3_ext.fused.algorithms.dqn_base import FusedDQNBase
from sb3_ext.fused.nn import critics


@kernel("void(f4[::1], f4[::1], f4[:, ::1], f4[:, ::1], f4[::1])", checked=True)
def _greedy_targets(
    rewards: np.ndarray, discounts: np.ndarray, selection_q: np.ndarray, next_q_values: np.ndarray, targets: np.ndarray
) -> None:
    for row in range(len(targets)):
        best = 0
        for action in range(1, selection_q.shape[1]):
            if selection_q[row, action] > selection_q[row, best] or np.isnan(selection_q[row, action]):
                best = action
        targets[row] = rewards[row] + discounts[row] * next_q_values[row, best]


class FusedDQN(FusedDQNBase):
    def _targets(self, batch: EncodedBatch) -> np.ndarray:
        targets, next_q_values = np.empty_like(batch.rewards), self._target(batch.next_observations)
        selection_q = self._online(batch.next_observations) if self._model.double_q else next_q_values
        selection_q = masked(selection_q, batch.next_mask_bias)
        _greedy_targets(batch.rewards, batch.discounts, selection_q, next_q_values, targets)
        return targets

    def _update(self, batch: EncodedBatch) -> tuple[dict[str, float], np.ndarray]:
        self._draw_noise()
        model, targets = self._model, self._targets(batch)
        loss, errors = critics.fit(
            [self._online],
            self._q_optimizer,
            batch.observations,
            targets,
            batch,
            model.huber_delta,
            squared_scale=0.5,
            name="the loss",
            max_grad_norm=model.max_grad_norm,
        )
        return {"loss": loss}, errors
