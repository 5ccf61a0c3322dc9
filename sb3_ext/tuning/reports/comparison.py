"""Computing a sweep's statistics, for each env and over all of them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from sb3_ext.tuning.reports.baselines import pair_with_baselines
from sb3_ext.tuning.reports.estimates import Estimate, estimate, improvement, iqm
from sb3_ext.tuning.reports.results_csv import Method, Result


@dataclass(frozen=True)
class Entry:
    """A method's runs and statistics, on one env or on all."""

    results: list[Result]
    scores: np.ndarray
    iqm: Estimate | None
    improvement: Estimate | None


@dataclass(frozen=True)
class Comparison:
    methods: list[Method]
    baselines: dict[Method, Method]
    by_env: dict[str, dict[Method, Entry]]
    scored_envs: list[str]
    """The envs on which at least one run has a score."""
    overall: dict[Method, Entry]
    """The statistics of normalised scores over all envs. It is empty unless two envs have scores."""


def compare(results: list[Result], baseline: str | None) -> Comparison:
    methods = list(dict.fromkeys(each.method for each in results))
    baselines = pair_with_baselines(methods, baseline)
    groups: dict[tuple[str, Method], list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda each: each.seed):
        groups[result.env, result.method].append(result)
    envs = list(dict.fromkeys(each.env for each in results))
    raw = {env: {each: _scores(groups[env, each]) for each in methods} for env in envs}

    def entry(method: Method, scores: dict[str, dict[Method, np.ndarray]]) -> Entry:
        # The envs are sorted, since the bootstrap's draws depend on the order of the strata.
        strata, reference = [scores[env][method] for env in sorted(scores)], baselines.get(method)
        pairs = [] if reference is None else [raw[env][side] for env in sorted(scores) for side in (method, reference)]
        runs = [result for env in scores for result in groups[env, method]]
        return Entry(runs, np.concatenate(strata), estimate(iqm, strata), estimate(improvement, pairs))

    by_env = {env: {each: entry(each, {env: raw[env]}) for each in methods if groups[env, each]} for env in envs}
    scaled = {env: normalised(raw[env]) for env in envs if any(map(len, raw[env].values()))}
    overall = {each: entry(each, scaled) for each in methods} if len(scaled) > 1 else {}
    return Comparison(methods, baselines, by_env, list(scaled), overall)


def _scores(results: list[Result]) -> np.ndarray:
    return np.array([each.score for each in results if each.score is not None], dtype=float)


def normalised(scores: dict[Method, np.ndarray]) -> dict[Method, np.ndarray]:
    """Scale one env's scores from 0 at the lowest to 1 at the highest. If they are all equal, each becomes 1."""
    pooled = np.concatenate(list(scores.values()))
    if not len(finite := pooled[np.isfinite(pooled)]):
        return scores
    low, span = finite.min(), np.ptp(finite)
    return {name: (each - low) / span if span else each - low + 1 for name, each in scores.items()}
