"""Generalised state-dependent exploration (gSDE; Raffin et al., 2021).

An action is a mean plus the latent features times an exploration matrix of Gaussian weights, and may then be squashed
by tanh. Here the weights' standard deviations have one row for each action, so that loops run along the features.
"""

import math

import numpy as np

from sb3_ext._jit import helper
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels.arrays import clip
from sb3_ext.fused.kernels.distributions import HALF_LOG_TWO_PI
from sb3_ext.fused.kernels.pointers import matrix_at

_ROWS = "f4[:, ::1]"
_LARGEST_ACTION = 1 - float(np.finfo(np.float32).eps)  # SB3 clamps to this before it inverts tanh.


@graph_kernel(f"void({_ROWS}, b1, f8, {_ROWS})")
def weight_stds(log_std: np.ndarray, use_expln: bool, eps: float, stds: np.ndarray) -> None:
    """``log_std`` has a column for each action, or one for all."""
    for action in range(len(stds)):
        for feature in range(len(log_std)):
            value = log_std[feature, min(action, log_std.shape[1] - 1)]
            stds[action, feature] = math.log1p(value + eps) + 1 if use_expln and value > 0 else np.exp(value)


@graph_kernel(f"void({_ROWS}, {_ROWS}, f8, {_ROWS})", reorder=True)
def action_stds(latent: np.ndarray, stds: np.ndarray, eps: float, out: np.ndarray) -> None:
    for row in range(len(latent)):
        for action in range(len(stds)):
            variance = np.float32(0)
            for feature in range(latent.shape[1]):
                variance += (latent[row, feature] * stds[action, feature]) ** 2
            out[row, action] = math.sqrt(variance + eps)


@graph_kernel(f"void({_ROWS}, {_ROWS}, i8, i8, b1, {_ROWS})", reorder=True)
def sample(
    means: np.ndarray, latent: np.ndarray, matrices: int, stride: int, squashes: bool, actions: np.ndarray
) -> None:
    """Each row uses the transposed exploration matrix at ``matrices + row * stride``."""
    for row in range(len(latent)):
        weights = matrix_at(matrices + row * stride, means.shape[1], latent.shape[1])
        for action in range(means.shape[1]):
            noise = np.float32(0)
            for feature in range(latent.shape[1]):
                noise += latent[row, feature] * weights[action, feature]
            gaussian = np.float64(means[row, action] + noise)
            actions[row, action] = math.tanh(gaussian) if squashes else gaussian


@helper()
def _unsquashed(action: np.float32, squashes: bool) -> tuple[float, float]:
    """Return the Gaussian sample behind an action, and the derivative of tanh there."""
    if not squashes:
        return float(action), 1.0
    inside = clip(float(action), _LARGEST_ACTION)
    return math.atanh(inside), 1 - inside * inside


@graph_kernel(f"void({_ROWS}, {_ROWS}, {_ROWS}, b1, f8, f4[::1], f4[::1])")
def evaluate(
    means: np.ndarray,
    stds: np.ndarray,
    actions: np.ndarray,
    squashes: bool,
    eps: float,
    log_probs: np.ndarray,
    entropies: np.ndarray,
) -> None:
    """A squashed distribution's entropy has no closed form, and is estimated as minus the log-probability."""
    for row in range(len(means)):
        log_prob = entropy = 0.0
        for action in range(means.shape[1]):
            gaussian, tanh_grad = _unsquashed(actions[row, action], squashes)
            score, constant = (gaussian - means[row, action]) / stds[row, action], math.log(stds[row, action])
            log_prob -= score * score / 2 + constant + HALF_LOG_TWO_PI + (math.log(tanh_grad + eps) if squashes else 0)
            entropy += 0.5 + constant + HALF_LOG_TWO_PI
        log_probs[row], entropies[row] = log_prob, -log_prob if squashes else entropy


@graph_kernel(f"void({_ROWS}, {_ROWS}, {_ROWS}, b1, f8, f4[::1], f8, {_ROWS}, {_ROWS}, {_ROWS}, {_ROWS})")
def backward_to_moments(
    means: np.ndarray,
    stds: np.ndarray,
    actions: np.ndarray,
    squashes: bool,
    eps: float,
    log_prob_grads: np.ndarray,
    entropy_grad: float,
    action_grads: np.ndarray,
    mean_grads: np.ndarray,
    variance_grads: np.ndarray,
    noise_grads: np.ndarray,
) -> None:
    """Backpropagate through ``evaluate``, and through ``sample`` too unless ``action_grads`` is empty."""
    for row in range(len(means)):
        by_log_prob, by_entropy = log_prob_grads[row] - entropy_grad * squashes, 0.0 if squashes else entropy_grad
        for column in range(means.shape[1]):
            action, std, noise_grad = np.float64(actions[row, column]), np.float64(stds[row, column]), 0.0
            gaussian, tanh_grad = _unsquashed(actions[row, column], squashes)
            score = (gaussian - means[row, column]) / std
            if len(action_grads):
                noise_grad = action_grads[row, column] * (1 - action * action if squashes else 1.0)
                if not squashes or abs(action) <= _LARGEST_ACTION:
                    noise_grad += by_log_prob * (2 * action * tanh_grad / (tanh_grad + eps) * squashes - score / std)
            mean_grads[row, column], noise_grads[row, column] = noise_grad + by_log_prob * score / std, noise_grad
            variance_grads[row, column] = (by_log_prob * (score * score - 1) + by_entropy) / (2 * std * std)


@graph_kernel(f"void({_ROWS}, {_ROWS}, i8, {_ROWS}, {_ROWS}, {_ROWS}, {_ROWS})")
def backward_to_features(
    latent: np.ndarray,
    stds: np.ndarray,
    matrix: int,
    variance_grads: np.ndarray,
    noise_grads: np.ndarray,
    latent_grads: np.ndarray,
    log_grads: np.ndarray,
) -> None:
    """Set the gradients of the latent features and of the logarithms of ``stds``.

    :param matrix: the address of the transposed exploration matrix, which is ``stds`` times a constant
    """
    weights = matrix_at(matrix, len(stds), latent.shape[1])
    for action in range(len(stds)):
        for feature in range(latent.shape[1]):
            log_grads[action, feature] = 0
    for row in range(len(latent)):
        for feature in range(latent.shape[1]):
            latent_grads[row, feature] = 0
        for action in range(len(stds)):
            by_variance, by_noise = np.float32(2) * variance_grads[row, action], noise_grads[row, action]
            for feature in range(latent.shape[1]):
                value, std = latent[row, feature], stds[action, feature]
                grad = by_variance * value * std * std + by_noise * weights[action, feature]
                latent_grads[row, feature] += grad
                log_grads[action, feature] += grad * value


@graph_kernel(f"void({_ROWS}, b1, f8, {_ROWS}, {_ROWS}, {_ROWS})")
def backward_to_log_std(
    log_std: np.ndarray, use_expln: bool, eps: float, stds: np.ndarray, log_grads: np.ndarray, gradient: np.ndarray
) -> None:
    for feature in range(len(log_std)):
        for action in range(len(stds)):
            column = min(action, log_std.shape[1] - 1)
            value, grad = log_std[feature, column], np.float64(log_grads[action, feature])
            if use_expln and value > 0:
                grad /= stds[action, feature] * (1 + value + eps)
            gradient[feature, column] = grad + (gradient[feature, column] if action > column else 0)
