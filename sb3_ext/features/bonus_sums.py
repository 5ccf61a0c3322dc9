"""The discounted sums of RND's bonus for many envs at once, passing over reset steps as though they were not there."""

import numpy as np

from sb3_ext.functional import novelty

_MANY_ENVS = 16  # From here on, a NumPy call for each step is quicker than Python for each env. The bits are the same.


def discounted_sums(bonuses: np.ndarray, earlier: np.ndarray, gamma: float, is_reset: np.ndarray | None) -> np.ndarray:
    """Return each env's running sum of ``(step, env)`` bonuses. A reset step repeats the sum before it."""
    if is_reset is None and len(earlier) < _MANY_ENVS:
        return novelty.discounted_sums(bonuses, earlier, gamma)
    sums, factors = bonuses.astype(np.float64), np.full(bonuses.shape, gamma)
    if is_reset is not None:
        sums[is_reset], factors[is_reset] = 0, 1
    for row, factor in zip(sums, factors, strict=True):
        row += factor * earlier
        earlier = row
    return sums


def advantages(
    bonuses: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float, is_reset: np.ndarray | None
) -> np.ndarray:
    """Return GAE advantages that ignore the ends of episodes, and 0 for a reset step."""
    if is_reset is None and bonuses.shape[1] < _MANY_ENVS:
        return novelty.non_episodic_advantages(bonuses, values, gamma, gae_lambda)
    following = values[1:].copy()
    if is_reset is not None:
        # An episode's last step leads to the next one's first observation, unless the rollout ends before that.
        following[:-1] = np.where(is_reset[1:], values[2:], following[:-1])
    errors, backwards = bonuses + gamma * following - values[:-1], None if is_reset is None else is_reset[::-1]
    sums = discounted_sums(errors[::-1], np.zeros(errors.shape[1]), gamma * gae_lambda, backwards)[::-1]
    return (sums if is_reset is None else np.where(is_reset, 0, sums)).astype(np.float32)
