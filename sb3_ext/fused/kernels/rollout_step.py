"""One kernel for an on-policy step, which runs both networks, samples, and computes the log-probability."""

import numpy as np

from sb3_ext._jit import kernel
from sb3_ext.fused.kernels import distributions as distributions
from sb3_ext.fused.kernels.mlp import N_OUT, forward

GAUSSIAN, CATEGORICAL, BERNOULLI = range(3)
UNMASKED = np.empty((0, 0), np.float32)
_ROWS = "f4[:, ::1]"


@kernel(f"b1(i8[:, ::1], i8[:, ::1], {_ROWS}, {_ROWS}, i8, f4[::1], i8[::1], {_ROWS}, f8, {_ROWS}, f4[::1], f4[::1])")
def act(
    actor: np.ndarray,
    critic: np.ndarray,
    inputs: np.ndarray,
    mask_bias: np.ndarray,
    family: int,
    log_std: np.ndarray,
    edges: np.ndarray,
    noise: np.ndarray,
    value_scale: float,
    actions: np.ndarray,
    values: np.ndarray,
    log_probs: np.ndarray,
) -> bool:
    """Fill ``actions``, ``values`` and ``log_probs``. Return whether the policy's output was a valid distribution."""
    rows, width = len(inputs), 0
    for layers in (actor, critic):
        for index in range(len(layers)):
            width += layers[index, N_OUT]
    hidden, entropies = np.empty(rows * width, np.float32), np.empty(rows, np.float32)
    outputs, estimates = np.empty((rows, actor[-1, N_OUT]), np.float32), np.empty((rows, 1), np.float32)
    forward(actor, inputs, hidden, outputs)
    for row in range(len(mask_bias)):
        for column in range(outputs.shape[1]):
            outputs[row, column] += mask_bias[row, column]
    forward(critic, inputs, hidden, estimates)
    for row in range(rows):
        values[row], log_probs[row], entropies[row] = estimates[row, 0] * np.float32(value_scale), 0, 0

    if family == GAUSSIAN:
        distributions.gaussian_sample(outputs, log_std, noise, actions)
        distributions.gaussian_evaluate(outputs, log_std, actions, log_probs, entropies)
    elif family == CATEGORICAL:
        distributions.categorical_sample(outputs, edges, noise, actions)
        distributions.categorical_evaluate(outputs, edges, actions, log_probs, entropies)
    else:
        distributions.bernoulli_sample(outputs, noise, actions)
        distributions.bernoulli_evaluate(outputs, actions, log_probs, entropies)
    total = 0.0
    for row in range(rows):
        total += log_probs[row] + entropies[row]
    return total == total
