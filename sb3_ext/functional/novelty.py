"""The arithmetic of random network distillation (Burda et al., 2018)."""

import numpy as np

CLIP, VARIANCE_FLOOR = 5.0, 1e-8


def whiten(inputs: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    scores = (inputs - mean.astype(np.float32)) / np.sqrt(variance + VARIANCE_FLOOR, dtype=np.float32)
    return np.asarray(np.minimum(np.maximum(scores, -CLIP, out=scores), CLIP, out=scores))


def update_moments(
    count: int, mean: np.ndarray, variance: np.ndarray, inputs: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the count, and each column's mean and population variance, after adding the rows of ``inputs``."""
    shifted, count = inputs - mean, count + len(inputs)
    shift = shifted.sum(axis=0) / count
    squares = variance * (count - len(inputs)) + np.einsum("ij,ij->j", shifted, shifted)
    return count, mean + shift, np.maximum(squares / count - shift * shift, 0)


def discounted_sums(bonuses: np.ndarray, earlier: np.ndarray, gamma: float) -> np.ndarray:
    """Return each env's running discounted sum of ``(step, env)`` bonuses. It continues across episodes."""
    sums = np.empty(bonuses.shape)
    for env, total in enumerate(earlier.tolist()):  # Python's floats are quicker than NumPy's short rows.
        sums[:, env] = [total := gamma * total + bonus for bonus in bonuses[:, env].tolist()]
    return sums


def non_episodic_advantages(rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
    """Return GAE advantages that ignore the ends of episodes. ``values`` has one more step than ``rewards``."""
    errors = rewards + gamma * values[1:] - values[:-1]
    return discounted_sums(errors[::-1], np.zeros(errors.shape[1]), gamma * gae_lambda)[::-1].astype(np.float32)
