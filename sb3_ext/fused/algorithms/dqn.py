"""The update of ``algorithms/dqn.py``."""

import numpy as np

from sb3_ext._jit import kernel
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.masks import masked
from sb3_ext.fused.algorithms.dqn_base import FusedDQNBase
from sb3_ext.fused.nn import critics


@kernel("void(f4[::1], f4[::1], f4[:, ::1], f4[:, ::1], f4[::1])", checked=True)
def _greedy_targets(
    rewards: np.ndarray, discounts: np.ndarray, choosers: np.ndarray, next_q_values: np.ndarray, targets: np.ndarray
) -> None:
    for row in range(len(targets)):
        best = 0
        for action in range(1, choosers.shape[1]):
            if choosers[row, action] > choosers[row, best] or np.isnan(choosers[row, action]):
                best = action
        targets[row] = rewards[row] + discounts[row] * next_q_values[row, best]


class FusedDQN(FusedDQNBase):
    def _targets(self, batch: EncodedBatch) -> np.ndarray:
        targets, next_q_values = np.empty_like(batch.rewards), self._target(batch.next_observations)
        choosers = self._online(batch.next_observations) if self._model.double_q else next_q_values
        _greedy_targets(batch.rewards, batch.discounts, masked(choosers, batch.next_mask_bias), next_q_values, targets)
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
