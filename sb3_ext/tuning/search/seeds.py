"""Seeds from disjoint ranges, so that no policy is scored on seeds that it was trained or selected on.

Users train with small seeds. ``evaluate`` starts from 1,000,000, and periodic evaluations from 2,000,000.
"""

import numpy as np

from sb3_ext._options import Number

TRIAL_EVALUATION, RERUN_EVALUATION = 3_000_000, 4_000_000
MAX_SEEDS = 1000
SEED_COUNT = Number(at_least=1, at_most=MAX_SEEDS, whole=True)
_TRIALS, _RERUNS = range(100_000, 500_000), range(510_000, 990_000)  # Each env adds its index, up to 10,000.


def _draw(among: range, count: int, *entropy: int) -> list[int]:
    """Draw distinct seeds. A larger ``count`` extends the list that a smaller one gives."""
    return [among[index] for index in np.random.default_rng(entropy).choice(len(among), MAX_SEEDS, False)[:count]]


def for_trial(study_seed: int, number: int, count: int) -> list[int]:
    """Each trial has its own seeds, so that the search does not overfit to one of them."""
    return _draw(_TRIALS, count, study_seed, number, 1)


def for_reruns(study_seed: int, count: int) -> list[int]:
    return _draw(_RERUNS, count, study_seed, 0, 2)


def for_sampler(study_seed: int, number: int) -> int:
    """With one seed for all, every worker would propose the same parameters."""
    return int(np.random.default_rng((study_seed, number, 3)).integers(2**32))
