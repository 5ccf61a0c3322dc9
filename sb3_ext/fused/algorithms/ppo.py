"""The losses of ``algorithms/ppo.py``, and their gradients."""

import math

import numpy as np

from sb3_ext._jit import kernel
from sb3_ext.buffers.batches import Minibatch
from sb3_ext.functional.policy_gradient import Clips
from sb3_ext.fused.algorithms.on_policy import FusedOnPolicy


@kernel("UniTuple(f8, 4)(f4[::1], f4[::1], f4[::1], f8, f8, f4[::1])", checked=True)
def surrogate_loss(
    log_probs: np.ndarray,
    old_log_probs: np.ndarray,
    advantages: np.ndarray,
    clip_range: float,
    dual_clip: float,
    grads: np.ndarray,
) -> tuple[float, float, float, float]:
    """Return the mean loss, the approximate KL divergence, and the fractions of ratios past each of the two clips."""
    count, loss, divergence, clipped, dual_clipped = len(log_probs), 0.0, 0.0, 0, 0
    for index in range(count):
        log_ratio, advantage = log_probs[index] - old_log_probs[index], np.float64(advantages[index])
        ratio = np.float64(np.exp(log_ratio))
        objective = grad = ratio * advantage
        bounded = min(max(ratio, 1 - clip_range), 1 + clip_range) * advantage
        if bounded < objective:
            objective, grad = bounded, np.float64(0)
        if advantage < 0 and ratio > dual_clip:
            objective, grad = dual_clip * advantage, np.float64(0)
            dual_clipped += 1
        loss -= objective
        grads[index] = -grad / count
        divergence += ratio - 1 - log_ratio
        clipped += 1 if abs(ratio - 1) > clip_range else 0
    return loss / count, divergence / count, clipped / count, dual_clipped / count


@kernel("f8(f4[::1], f4[::1], f4[::1], f8, b1, f4[::1])", checked=True)
def value_loss(
    values: np.ndarray, old_values: np.ndarray, targets: np.ndarray, clip: float, pessimistic: bool, grads: np.ndarray
) -> float:
    count, loss = len(values), 0.0
    for index in range(count):
        error = grad = np.float64(values[index]) - targets[index]
        move = np.float64(values[index]) - old_values[index]
        if abs(move) > clip:
            clipped_error = old_values[index] + math.copysign(clip, move) - targets[index]
            if not pessimistic or abs(clipped_error) > abs(error):
                error, grad = clipped_error, 0.0
        loss += error * error
        grads[index] = 2 * grad / count
    return loss / count


class FusedPPO(FusedOnPolicy):
    def _objective(
        self, minibatch: Minibatch[np.ndarray], values: np.ndarray, log_probs: np.ndarray, clips: Clips
    ) -> tuple[float, dict[str, float], np.ndarray, np.ndarray]:
        log_prob_grads, value_grads = np.empty_like(log_probs), np.empty_like(values)
        dual_clip, value_clip = (math.inf if clip is None else float(clip) for clip in (clips.dual, clips.value))
        loss, divergence, clipped, dual_clipped = surrogate_loss(
            log_probs, minibatch.old_log_probs, minibatch.advantages, clips.ratio, dual_clip, log_prob_grads
        )
        error = value_loss(values, minibatch.old_values, minibatch.targets, value_clip, clips.pessimistic, value_grads)
        logs = {"policy_gradient_loss": loss, "value_loss": error, "approx_kl": divergence, "clip_fraction": clipped}
        if clips.dual is not None:
            logs["dual_clip_fraction"] = dual_clipped
        return loss, logs, log_prob_grads, value_grads
