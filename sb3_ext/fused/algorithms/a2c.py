"""The losses of ``algorithms/a2c.py``."""

from typing import Any

import numpy as np

from sb3_ext.buffers.batches import Minibatch
from sb3_ext.fused.algorithms.on_policy import FusedOnPolicy, Objective
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.kernels import policy_gradient


class FusedA2C(FusedOnPolicy):
    def _objective(
        self, graph: Graph, minibatch: Minibatch[np.ndarray], log_probs: np.ndarray, numbers: Any
    ) -> Objective:
        grads = graph.empty(len(log_probs))
        loss = graph.add(policy_gradient.policy_loss, log_probs, minibatch.advantages, grads)
        return Objective("policy_loss", loss, grads, {})
