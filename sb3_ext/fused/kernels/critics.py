"""TD targets, the critics' loss and the soft values of ``functional.critics``."""

import numpy as np

from sb3_ext._jit import helper
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels.arrays import clip


@helper()
def action_index(action: np.float32, count: int) -> int:
    if not 0 <= action < count:
        raise ValueError("An action lies outside the action space.")
    return int(action)


@graph_kernel("f8(f4[:, ::1], f4[:, ::1], f4[::1], f4[::1], f8, f8, b1, i8, i8, f8, f8[::1], f4[:, ::1])", checked=True)
def regression_loss(
    outputs: np.ndarray,
    actions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    delta: float,
    scale: float,
    takes_largest: bool,
    critic: int,
    n_critics: int,
    earlier_loss: float,
    errors: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Add ``scale`` times the weighted mean Huber loss to that of the earlier critics, and likewise the mean errors.

    With several outputs to a row, ``actions`` says which to fit. With ``takes_largest``, ``errors`` gets the largest.
    """
    count, width, loss = len(outputs), outputs.shape[1], 0.0
    for row in range(count):
        taken = 0 if width == 1 else action_index(actions[row, 0], width)
        error, weight = np.float64(outputs[row, taken]) - targets[row], weights[row] if len(weights) else 1.0
        clipped = clip(error, delta)
        loss += weight * clipped * (error - clipped / 2)
        earlier = errors[row] if critic else 0.0
        errors[row] = max(earlier, abs(error)) if takes_largest else earlier + abs(error) / n_critics
        for column in range(width):
            gradient[row, column] = weight * scale * clipped / count if column == taken else 0
    return earlier_loss + scale * loss / count


@graph_kernel("void(f4[::1], f4, f4[::1], f4[::1], f4[::1])", checked=True)
def bootstrap(
    rewards: np.ndarray, reward_scale: np.float32, discounts: np.ndarray, next_values: np.ndarray, targets: np.ndarray
) -> None:
    for row in range(len(targets)):
        targets[row] = reward_scale * rewards[row] + discounts[row] * next_values[row]


@graph_kernel("f8(f4[:, ::1], f4[::1], f8, f4[::1], f4[:, ::1], f4[::1])", checked=True)
def soft_values(
    q_values: np.ndarray,
    log_probs: np.ndarray,
    temperature: float,
    values: np.ndarray,
    q_grads: np.ndarray,
    log_prob_grads: np.ndarray,
) -> float:
    """Fill ``values``, return minus their mean, and fill its gradients. ``q_values`` has a row for each critic."""
    count, total = len(values), 0.0
    for row in range(count):
        lowest = 0
        for critic in range(len(q_values)):
            q_grads[critic, row] = 0
            if q_values[critic, row] < q_values[lowest, row] or np.isnan(q_values[critic, row]):
                lowest = critic
        values[row], q_grads[lowest, row] = q_values[lowest, row], -1 / count
        if len(log_probs):
            values[row] -= temperature * log_probs[row]
            log_prob_grads[row] = temperature / count
        total += values[row]
    return -total / count
