"""The losses of ``algorithms/a2c.py``, and their gradients."""

import numpy as np

from sb3_ext.buffers.batches import Minibatch
from sb3_ext.fused.algorithms.on_policy import FusedOnPolicy


class FusedA2C(FusedOnPolicy):
    def _objective(
        self, minibatch: Minibatch[np.ndarray], values: np.ndarray, log_probs: np.ndarray, _: None
    ) -> tuple[float, dict[str, float], np.ndarray, np.ndarray]:
        count, errors = len(values), values - minibatch.targets
        log_prob_grads = minibatch.advantages / -count
        loss = float(log_prob_grads.dot(log_probs))
        logs = {"policy_loss": loss, "value_loss": float(errors.dot(errors)) / count}
        return loss, logs, log_prob_grads, errors * (2 / count)
