"""The statistics of Agarwal et al. (2021), "Deep RL at the edge of the statistical precipice".

Runs lie along an array's last axis. A score may be minus infinity.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000
_MAX_VALUES = 2_000_000  # At most this many values are resampled at a time, to bound the memory.
_Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None


def iqm(strata: Sequence[np.ndarray]) -> np.ndarray:
    """The interquartile mean of all the strata's runs."""
    return np.asarray(stats.trim_mean(np.concatenate(strata, axis=-1), 0.25, axis=-1))


def improvement(strata: Sequence[np.ndarray]) -> np.ndarray:
    """The mean probability that a run beats a baseline's, with ties as half. Strata alternate: method, baseline."""
    chances = []
    for ours, theirs in zip(strata[::2], strata[1::2], strict=True):
        n, m = ours.shape[-1], theirs.shape[-1]
        ranks = stats.rankdata(np.concatenate([ours, theirs], axis=-1), axis=-1)
        chances.append((ranks[..., :n].sum(axis=-1) - n * (n + 1) / 2) / (n * m))  # This is Mann-Whitney U / (n m).
    return np.asarray(np.mean(chances, axis=0))


def bootstrap(
    statistic: _Statistic, strata: Sequence[np.ndarray], resamples: int = RESAMPLES
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a 95% percentile interval from a stratified bootstrap, or ``None`` if a stratum has a single run.

    SciPy's ``bootstrap`` is not used, since it interpolates between resamples and so gives NaN beside an infinity.
    """
    if min(each.shape[-1] for each in strata) < 2:
        return None
    # A new generator and sorted runs keep an interval independent of the rest of the report and of the rows' order.
    generator = np.random.default_rng(0)
    strata = [np.sort(each) if each.ndim == 1 else each for each in strata]
    batch, values = max(1, _MAX_VALUES // sum(each.size for each in strata)), []
    for done in range(0, resamples, batch):
        count = min(batch, resamples - done)
        picks = [generator.integers(each.shape[-1], size=(count, each.shape[-1])) for each in strata]
        values.append(statistic([each[..., pick] for each, pick in zip(strata, picks, strict=True)]))
    low, high = np.quantile(np.concatenate(values, axis=-1), [0.025, 0.975], axis=-1, method="inverted_cdf")
    return low, high


def estimate(statistic: _Statistic, strata: Sequence[np.ndarray]) -> Estimate | None:
    """Return ``None`` if a stratum has no runs, since a figure for the other strata would not be comparable."""
    if not strata or not all(len(each) for each in strata):
        return None
    ends = bootstrap(statistic, strata)
    return Estimate(float(statistic(strata)), None if ends is None else (float(ends[0]), float(ends[1])))
