"""Fitting a set of critics to one target, with the loss of ``functional.critics.critic_loss``."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Protocol

import numpy as np

from sb3_ext._errors import require_finite
from sb3_ext._jit import helper, kernel
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.fused.nn.network import Network
from sb3_ext.fused.nn.optimizer import Optimizer


class Fittable(Protocol):
    def forward(self, inputs: np.ndarray) -> np.ndarray: ...

    def backward(self, gradient: np.ndarray) -> object: ...


@helper()
def action_index(action: np.float32, count: int) -> int:
    if not 0 <= action < count:
        raise ValueError("An action lies outside the action space.")
    return int(action)


@kernel("f8(f4[:, ::1], f4[:, ::1], f4[::1], f4[::1], f8, f8, f4[:, ::1], f8[::1], f8)", checked=True)
def regression_loss(
    outputs: np.ndarray,
    actions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    delta: float,
    scale: float,
    gradient: np.ndarray,
    errors: np.ndarray,
    share: float,
) -> float:
    """Return ``scale`` times the weighted mean Huber loss, and add ``share`` of each absolute error to ``errors``.

    With several outputs to a row, ``actions`` says which to fit.
    """
    count, width, loss = len(outputs), outputs.shape[1], 0.0
    for row in range(count):
        taken = 0 if width == 1 else action_index(actions[row, 0], width)
        error, weight = np.float64(outputs[row, taken]) - targets[row], weights[row] if len(weights) else 1.0
        clipped = math.copysign(delta, error) if abs(error) > delta else error
        loss += weight * clipped * (error - clipped / 2)
        errors[row] += share * abs(error)
        for column in range(width):
            gradient[row, column] = weight * scale * clipped / count if column == taken else 0
    return scale * loss / count


@kernel("void(f4[::1], f4[::1], f4[::1], f4[::1])", checked=True)
def _bootstrap(rewards: np.ndarray, discounts: np.ndarray, next_values: np.ndarray, targets: np.ndarray) -> None:
    for row in range(len(targets)):
        targets[row] = rewards[row] + discounts[row] * next_values[row]


def td_targets(batch: EncodedBatch, next_values: np.ndarray) -> np.ndarray:
    targets = np.empty_like(batch.rewards)
    _bootstrap(batch.rewards, batch.discounts, next_values.ravel(), targets)
    return targets


def joined(inputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return the input of a critic of continuous actions."""
    return np.concatenate((inputs, actions), axis=1)


def mean(values: np.ndarray) -> float:
    return float(sum(values.ravel().tolist()) / values.size)  # At a batch's size, this is faster than NumPy.


def smallest(critics: Sequence[Network], inputs: np.ndarray) -> np.ndarray:
    return reduce(np.minimum, [critic(inputs) for critic in critics])


def fit(
    critics: Sequence[Fittable],
    optimizer: Optimizer,
    inputs: np.ndarray,
    targets: np.ndarray,
    batch: EncodedBatch,
    huber_delta: float | None,
    *,
    squared_scale: float,
    name: str = "the critic loss",
    max_grad_norm: float = math.inf,
) -> tuple[float, np.ndarray]:
    """Take one gradient step. Return the loss, and each sample's absolute error, averaged over the critics."""
    delta, scale = (math.inf, 2 * squared_scale) if huber_delta is None else (float(huber_delta), 1.0)
    loss, errors, share = 0.0, np.zeros(len(inputs)), 1 / len(critics)
    for critic in critics:
        outputs = critic.forward(inputs)
        gradient = np.empty(outputs.shape, np.float32)
        loss += regression_loss(outputs, batch.actions, targets, batch.weights, delta, scale, gradient, errors, share)
        critic.backward(gradient)
    require_finite(loss, name)
    optimizer.step(name, max_grad_norm)
    return loss, errors
