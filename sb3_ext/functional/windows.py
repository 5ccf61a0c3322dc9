"""n-step returns over windows of ``(batch, n)`` consecutive steps."""

import numpy as np


def window_lengths(stops: np.ndarray) -> np.ndarray:
    """How many steps each window holds: up to and including its first stop, or all ``n``."""
    lengths: np.ndarray = np.where(stops.any(axis=1), stops.argmax(axis=1) + 1, stops.shape[1])
    return lengths


def fold_rewards(rewards: np.ndarray, lengths: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Each window's discounted sum of rewards, and the discount on what follows it."""
    steps = np.arange(rewards.shape[1], dtype=np.float32)
    discounted = np.where(steps < lengths[:, None], rewards * float(gamma) ** steps, np.float32(0))
    return discounted.sum(axis=1), float(gamma) ** lengths.astype(np.float32)


def sequence_errors(errors: np.ndarray, is_real: np.ndarray) -> np.ndarray:
    """One size for each sequence, from the errors of all real steps in order (Kapturowski et al., 2019)."""
    sizes = np.zeros(is_real.shape)
    sizes[is_real] = abs(errors)
    return np.asarray(0.9 * sizes.max(axis=1) + 0.1 * sizes.sum(axis=1) / is_real.sum(axis=1))
