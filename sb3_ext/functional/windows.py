"""n-step returns over windows of ``(batch, n)`` consecutive steps."""

import numpy as np


def window_lengths(stops: np.ndarray) -> np.ndarray:
    """Return the number of steps in each window, up to and including its first stop, or ``n`` if it has none."""
    lengths: np.ndarray = np.where(stops.any(axis=1), stops.argmax(axis=1) + 1, stops.shape[1])
    return lengths


def n_step_returns(rewards: np.ndarray, lengths: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's discounted sum of rewards, and the discount on the value that follows it."""
    steps = np.arange(rewards.shape[1], dtype=np.float32)
    discounted = np.where(steps < lengths[:, None], rewards * float(gamma) ** steps, np.float32(0))
    return discounted.sum(axis=1), float(gamma) ** lengths.astype(np.float32)


def sequence_errors(errors: np.ndarray, is_real: np.ndarray) -> np.ndarray:
    """Return each sequence's priority error, a mix of its steps' largest and mean error (Kapturowski et al., 2019)."""
    magnitudes = np.zeros(is_real.shape)
    magnitudes[is_real] = abs(errors)
    return np.asarray(0.9 * magnitudes.max(axis=1) + 0.1 * magnitudes.sum(axis=1) / is_real.sum(axis=1))
