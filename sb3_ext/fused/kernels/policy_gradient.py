"""The losses of ``functional.policy_gradient``, and their gradients."""

import math

import numpy as np

from sb3_ext.fused.graph.entry import graph_kernel


@graph_kernel("f8(f4[::1], f4[::1], f4[::1])", checked=True)
def policy_loss(log_probs: np.ndarray, advantages: np.ndarray, grads: np.ndarray) -> float:
    """Return minus the mean of the advantages times the log-probabilities."""
    loss = 0.0
    for index in range(len(grads)):
        grads[index] = -advantages[index] / len(grads)
        loss += grads[index] * log_probs[index]
    return loss


@graph_kernel("UniTuple(f8, 4)(f4[::1], f4[::1], f4[::1], f8, f8, f4[::1])", checked=True)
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


@graph_kernel("f8(f4[::1], f4[::1], f4[::1], f8, b1, f8, f4[::1])", checked=True)
def value_loss(
    values: np.ndarray,
    old_values: np.ndarray,
    targets: np.ndarray,
    clip: float,
    pessimistic: bool,
    coef: float,
    grads: np.ndarray,
) -> float:
    """Return the mean squared error, and fill the gradient of ``coef`` times that."""
    count, loss = len(values), 0.0
    for index in range(count):
        error = grad = np.float64(values[index]) - targets[index]
        move = np.float64(values[index]) - old_values[index]
        if abs(move) > clip:
            clipped_error = old_values[index] + math.copysign(clip, move) - targets[index]
            if not pessimistic or abs(clipped_error) > abs(error):
                error, grad = clipped_error, 0.0
        loss += error * error
        grads[index] = 2 * coef * grad / count
    return loss / count
