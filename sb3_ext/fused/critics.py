"""A set of critics, fitted to one target as ``functional.critics.critic_loss`` has it."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from sb3_ext._errors import require_finite
from sb3_ext.fused.jit import kernel
from sb3_ext.fused.network import Network
from sb3_ext.fused.optimizer import Optimizer
from sb3_ext.fused.replay import Encoded


@kernel("f8(f4[:, ::1], i8[::1], f4[::1], f8, f8, f4[:, ::1])", checked=True)
def regression_loss(
    outputs: np.ndarray, columns: np.ndarray, targets: np.ndarray, delta: float, scale: float, gradient: np.ndarray
) -> float:
    """The mean of ``scale`` times the Huber loss of one output per row. ``gradient`` must start as zeros."""
    count, loss = len(outputs), 0.0
    for row in range(count):
        if not 0 <= columns[row] < outputs.shape[1]:
            raise ValueError("An action lies outside the action space.")
        error = np.float64(outputs[row, columns[row]]) - targets[row]
        slope = math.copysign(delta, error) if abs(error) > delta else error
        loss += slope * (error - slope / 2)
        gradient[row, columns[row]] = scale * slope / count
    return scale * loss / count


@kernel("void(f4[::1], f4[::1], f4[::1], f4[::1])", checked=True)
def _bootstrap(rewards: np.ndarray, discounts: np.ndarray, next_values: np.ndarray, targets: np.ndarray) -> None:
    for row in range(len(targets)):
        targets[row] = rewards[row] + discounts[row] * next_values[row]


def targets_of(batch: Encoded, next_values: np.ndarray) -> np.ndarray:
    targets = np.empty_like(batch.rewards)
    _bootstrap(batch.rewards, batch.discounts, next_values.ravel(), targets)
    return targets


def joined(inputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The input of a critic of continuous actions."""
    return np.concatenate((inputs, actions), axis=1)


def mean(values: np.ndarray) -> float:
    return float(sum(values.ravel().tolist()) / values.size)  # At a batch's size, quicker than NumPy's.


def smallest(critics: Sequence[Network], inputs: np.ndarray) -> np.ndarray:
    return reduce(np.minimum, [critic(inputs) for critic in critics])


def fit(
    critics: Sequence[Network],
    optimizer: Optimizer,
    inputs: np.ndarray,
    targets: np.ndarray,
    *,
    columns: np.ndarray | None = None,
    huber_delta: float | None,
    squared_scale: float,
) -> float:
    """Take one step, and return the loss.

    :param columns: which output of each row to fit, for critics with one per action
    """
    columns = np.zeros(len(inputs), np.int64) if columns is None else columns
    delta, scale = (math.inf, 2 * squared_scale) if huber_delta is None else (float(huber_delta), 1.0)
    loss = 0.0
    for critic in critics:
        outputs = critic.forward(inputs)
        gradient = np.zeros(outputs.shape, np.float32)
        loss += regression_loss(outputs, columns, targets, delta, scale, gradient)
        critic.backward(gradient)
    require_finite(loss, "the critic loss")
    optimizer.step("the critic loss")
    return loss
