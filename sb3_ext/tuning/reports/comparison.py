"""A sweep's figures: for each env, and over all of them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from sb3_ext.tuning.reports.baselines import pair_with_baselines
from sb3_ext.tuning.reports.estimates import Estimate, estimate, improvement, iqm
from sb3_ext.tuning.reports.results_csv import Contender, Result


@dataclass(frozen=True)
class Entry:
    """A contender's runs on one env, or on all."""

    results: list[Result]
    scores: np.ndarray
    iqm: Estimate | None
    improvement: Estimate | None


@dataclass(frozen=True)
class Comparison:
    contenders: list[Contender]
    baselines: dict[Contender, Contender]
    by_env: dict[str, dict[Contender, Entry]]
    scored_envs: list[str]
    """Those on which any run has ended."""
    overall: dict[Contender, Entry]
    """Of normalised scores. Empty without two scored envs."""


def compare(results: list[Result], baseline: str | None) -> Comparison:
    contenders = list(dict.fromkeys(each.contender for each in results))
    baselines = pair_with_baselines(contenders, baseline)
    groups: dict[tuple[str, Contender], list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda each: each.seed):
        groups[result.env, result.contender].append(result)
    envs = list(dict.fromkeys(each.env for each in results))
    raw = {env: {each: _scores(groups[env, each]) for each in contenders} for env in envs}

    def entry(contender: Contender, scores: dict[str, dict[Contender, np.ndarray]]) -> Entry:
        # Sorted, since the bootstrap's draws go by the order of the strata.
        strata, rival = [scores[env][contender] for env in sorted(scores)], baselines.get(contender)
        pairs = [] if rival is None else [raw[env][side] for env in sorted(scores) for side in (contender, rival)]
        runs = [result for env in scores for result in groups[env, contender]]
        return Entry(runs, np.concatenate(strata), estimate(iqm, strata), estimate(improvement, pairs))

    by_env = {env: {each: entry(each, {env: raw[env]}) for each in contenders if groups[env, each]} for env in envs}
    scaled = {env: normalised(raw[env]) for env in envs if any(map(len, raw[env].values()))}
    overall = {each: entry(each, scaled) for each in contenders} if len(scaled) > 1 else {}
    return Comparison(contenders, baselines, by_env, list(scaled), overall)


def _scores(results: list[Result]) -> np.ndarray:
    return np.array([each.score for each in results if each.score is not None], dtype=float)


def normalised(scores: dict[Contender, np.ndarray]) -> dict[Contender, np.ndarray]:
    """From 0 at the lowest of one env's scores to 1 at the highest. If they are all equal, each is the highest."""
    everyone = np.concatenate(list(scores.values()))
    if not len(finite := everyone[np.isfinite(everyone)]):
        return scores
    low, span = finite.min(), np.ptp(finite)
    return {name: (each - low) / span if span else each - low + 1 for name, each in scores.items()}
