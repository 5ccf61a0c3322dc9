"""Seeds from ranges that do not meet, so that nothing is judged on what it was trained or chosen on.

People train with small seeds. ``evaluate`` plays from 1,000,000, and periodic evaluations from 2,000,000.
"""

import numpy as np

TRIAL_EVALUATION, RERUN_EVALUATION = 3_000_000, 4_000_000
MOST_SEEDS = 1000
_TRIALS, _RERUNS = range(100_000, 500_000), range(510_000, 990_000)  # Each env adds its index, up to 10,000.


def _draw(among: range, count: int, *entropy: int) -> list[int]:
    """A longer list begins with the shorter one."""
    return [among[index] for index in np.random.default_rng(entropy).choice(len(among), MOST_SEEDS, False)[:count]]


def for_trial(study_seed: int, number: int, count: int) -> list[int]:
    """Each trial has its own, or the search would fit one seed's luck."""
    return _draw(_TRIALS, count, study_seed, number, 1)


def for_reruns(study_seed: int, count: int) -> list[int]:
    return _draw(_RERUNS, count, study_seed, 0, 2)


def for_sampler(study_seed: int, number: int) -> int:
    """With one seed for all, every worker would propose the same parameters."""
    return int(np.random.default_rng((study_seed, number, 3)).integers(2**32))
