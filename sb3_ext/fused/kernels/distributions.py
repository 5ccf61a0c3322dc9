"""Action distributions, given a network's outputs.

Each has three kernels. One samples, one gives log-probabilities and entropies, and one backpropagates the loss's
gradients from those two to the outputs. Actions are float32 matrices, as rollout buffers hold them.
"""

import math

import numpy as np

from sb3_ext._jit import helper
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels.critics import action_index

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@graph_kernel("b1(f4[::1])")
def has_no_nan(values: np.ndarray) -> bool:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return not math.isnan(total)


@graph_kernel("void(f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1])", checked=True)
def gaussian_sample(means: np.ndarray, log_std: np.ndarray, noise: np.ndarray, actions: np.ndarray) -> None:
    for column in range(means.shape[1]):
        std = np.exp(log_std[column])
        for row in range(len(means)):
            actions[row, column] = means[row, column] + noise[row, column] * std


@graph_kernel("void(f4[:, ::1], f4[::1], f4[:, ::1], f4[::1], f4[::1])", checked=True)
def gaussian_evaluate(
    means: np.ndarray, log_std: np.ndarray, actions: np.ndarray, log_probs: np.ndarray, entropies: np.ndarray
) -> None:
    for row in range(len(means)):
        log_probs[row] = entropies[row] = 0
    for column in range(means.shape[1]):
        constant, precision = log_std[column] + HALF_LOG_TWO_PI, math.exp(-np.float64(log_std[column]))
        for row in range(len(means)):
            score = (actions[row, column] - means[row, column]) * precision
            log_probs[row] -= 0.5 * score * score + constant
            entropies[row] += 0.5 + constant


@graph_kernel("void(f4[:, ::1], f4[::1], f4[:, ::1], f4[::1], f8, f4[:, ::1], f4[::1])", checked=True)
def gaussian_backward(
    means: np.ndarray,
    log_std: np.ndarray,
    actions: np.ndarray,
    log_prob_grads: np.ndarray,
    entropy_grad: float,
    gradient: np.ndarray,
    log_std_gradient: np.ndarray,
) -> None:
    for column in range(means.shape[1]):
        total, precision = 0.0, math.exp(-np.float64(log_std[column]))
        for row in range(len(means)):
            score = (actions[row, column] - means[row, column]) * precision
            gradient[row, column] = log_prob_grads[row] * score * precision
            total += log_prob_grads[row] * (score * score - 1) + entropy_grad
        log_std_gradient[column] = total


@helper()
def softmax(logits: np.ndarray, row: int, start: int, stop: int, probs: np.ndarray, log_probs: np.ndarray) -> float:
    """Fill the columns from ``start`` to ``stop`` of two vectors from a row of logits, and return the entropy."""
    top, total, entropy = logits[row, start], 0.0, 0.0
    for column in range(start, stop):
        top = max(top, logits[row, column])
    for column in range(start, stop):
        probs[column] = np.exp(logits[row, column] - top)
        total += probs[column]
    log_total = math.log(total)
    for column in range(start, stop):
        probs[column] /= total
        log_prob = np.float64(logits[row, column]) - top - log_total
        # An impossible action must add 0, and 0 times minus infinity is NaN.
        log_probs[column] = -1e30 if log_prob < -1e30 else log_prob
        entropy -= probs[column] * log_probs[column]
    return entropy


@graph_kernel("void(f4[:, ::1], i8[::1], f4[:, ::1], f4[:, ::1])", checked=True)
def categorical_sample(logits: np.ndarray, edges: np.ndarray, noise: np.ndarray, actions: np.ndarray) -> None:
    """Sample by the Gumbel-max trick, from exponential noise. Part ``k`` has the columns from ``edges[k]`` on."""
    for row in range(len(logits)):
        for part in range(len(edges) - 1):
            best = -np.inf
            actions[row, part] = 0
            for column in range(edges[part], edges[part + 1]):
                score = logits[row, column] - math.log(np.float64(noise[row, column]))
                if score > best:
                    best, actions[row, part] = score, column - edges[part]


@helper()
def _column_of(action: np.float32, start: int, stop: int) -> int:
    return start + action_index(action, stop - start)


@graph_kernel("void(f4[:, ::1], i8[::1], f4[:, ::1], f4[::1], f4[::1])", checked=True)
def categorical_evaluate(
    logits: np.ndarray, edges: np.ndarray, actions: np.ndarray, log_probs: np.ndarray, entropies: np.ndarray
) -> None:
    probs, logs = np.empty(logits.shape[1]), np.empty(logits.shape[1])
    for row in range(len(logits)):
        log_probs[row] = entropies[row] = 0
        for part in range(len(edges) - 1):
            entropies[row] += softmax(logits, row, edges[part], edges[part + 1], probs, logs)
            log_probs[row] += logs[_column_of(actions[row, part], edges[part], edges[part + 1])]


@graph_kernel("void(f4[:, ::1], i8[::1], f4[:, ::1], f4[::1], f8, f4[:, ::1])", checked=True)
def categorical_backward(
    logits: np.ndarray,
    edges: np.ndarray,
    actions: np.ndarray,
    log_prob_grads: np.ndarray,
    entropy_grad: float,
    gradient: np.ndarray,
) -> None:
    probs, logs = np.empty(logits.shape[1]), np.empty(logits.shape[1])
    for row in range(len(logits)):
        for part in range(len(edges) - 1):
            entropy = softmax(logits, row, edges[part], edges[part + 1], probs, logs)
            taken = _column_of(actions[row, part], edges[part], edges[part + 1])
            for column in range(edges[part], edges[part + 1]):
                through_log_prob = log_prob_grads[row] * ((column == taken) - probs[column])
                gradient[row, column] = through_log_prob - entropy_grad * probs[column] * (logs[column] + entropy)


@helper()
def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1])", checked=True)
def bernoulli_sample(logits: np.ndarray, noise: np.ndarray, actions: np.ndarray) -> None:
    for row in range(len(logits)):
        for column in range(logits.shape[1]):
            actions[row, column] = noise[row, column] < _sigmoid(np.float64(logits[row, column]))


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[::1], f4[::1])", checked=True)
def bernoulli_evaluate(logits: np.ndarray, actions: np.ndarray, log_probs: np.ndarray, entropies: np.ndarray) -> None:
    for row in range(len(logits)):
        log_probs[row] = entropies[row] = 0
        for column in range(logits.shape[1]):
            logit = np.float64(logits[row, column])
            softplus = max(logit, 0.0) + math.log1p(math.exp(-abs(logit)))
            log_probs[row] += actions[row, column] * logit - softplus
            entropies[row] += softplus - _sigmoid(logit) * logit


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[::1], f8, f4[:, ::1])", checked=True)
def bernoulli_backward(
    logits: np.ndarray, actions: np.ndarray, log_prob_grads: np.ndarray, entropy_grad: float, gradient: np.ndarray
) -> None:
    for row in range(len(logits)):
        for column in range(logits.shape[1]):
            logit = np.float64(logits[row, column])
            prob = _sigmoid(logit)
            through_log_prob = log_prob_grads[row] * (actions[row, column] - prob)
            gradient[row, column] = through_log_prob - entropy_grad * logit * prob * (1 - prob)
