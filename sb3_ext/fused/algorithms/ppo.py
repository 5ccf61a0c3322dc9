"""The losses of ``algorithms/ppo.py``."""

import math
from typing import Any

import numpy as np

from sb3_ext.buffers.batches import Minibatch
from sb3_ext.functional.policy_gradient import Clips
from sb3_ext.fused.algorithms.on_policy import FusedOnPolicy, Objective
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels import policy_gradient


@graph_kernel("b1(f8, f8)")
def _is_within(value: float, limit: float) -> bool:
    return not value > limit


def _limit(value: float | None) -> float:
    return math.inf if value is None else value


class FusedPPO(FusedOnPolicy):
    def _numbers(self, clips: Clips) -> tuple[float, ...]:
        return clips.ratio, _limit(clips.dual), _limit(clips.value), clips.pessimistic

    def _unlogged(self, clips: Clips) -> tuple[str, ...]:
        return ("dual_clip_fraction",) if clips.dual is None else ()

    def _objective(
        self, graph: Graph, minibatch: Minibatch[np.ndarray], log_probs: np.ndarray, numbers: Any
    ) -> Objective:
        grads, given = graph.empty(len(log_probs)), (log_probs, minibatch.old_log_probs, minibatch.advantages)
        loss, *measures = graph.add(policy_gradient.surrogate_loss, *given, *numbers[:2], grads)
        logs = dict(zip(("approx_kl", "clip_fraction", "dual_clip_fraction"), measures, strict=True))
        return Objective("policy_gradient_loss", loss, grads, logs, *numbers[2:])

    def _stop_early(self, graph: Graph, logs: dict[str, Scalar]) -> None:
        model = self._model
        graph.add(_is_within, logs["approx_kl"], graph.read(1, lambda: 1.5 * _limit(model.target_kl)))
