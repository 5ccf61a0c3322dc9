"""Formatting a comparison as Markdown."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from sb3_ext._markdown import escaped
from sb3_ext.tuning.reports.comparison import Comparison, Entry
from sb3_ext.tuning.reports.estimates import RESAMPLES, Estimate
from sb3_ext.tuning.reports.results_csv import COMPLETE, DIVERGED, Method, Result

_ENOUGH_RUNS = 10
_SEEDS_PER_TABLE = 10
_MISSING = "-"
_Entries = dict[Method, Entry]


def to_markdown(title: str, comparison: Comparison, pictures: dict[str, str]) -> str:
    """Return the report's text. ``pictures`` maps file names to captions."""
    blocks = [f"# {escaped(title)}", *_introduction(comparison)]
    if comparison.overall:
        blocks += _overall_section(comparison)
    for env, entries in comparison.by_env.items():
        blocks += _env_section(env, entries, comparison.baselines)
    if pictures:
        blocks += ["## Plots", *(f"![{caption}]({name})" for name, caption in pictures.items())]
    return "\n\n".join(blocks) + "\n"


def _introduction(comparison: Comparison) -> Iterator[str]:
    results = [each for entries in comparison.by_env.values() for entry in entries.values() for each in entry.results]
    yield (
        f"Runs: {_tally(results)}. A score is the mean return of a run's final policy. IQM is the interquartile mean, "
        f"and brackets hold 95% percentile bootstrap intervals from {RESAMPLES:,} resamples (Agarwal et al., 2021)."
    )
    if comparison.baselines:
        yield "P(improvement) is the chance that a run beats one of its baseline's, with ties as half."


def _overall_section(comparison: Comparison) -> Iterator[str]:
    yield "## All envs"
    yield (
        "Each env's scores are normalised from 0, its lowest in this sweep, to 1, its highest (1 if all are equal). "
        "They are pooled, and resampled within each env."
    )
    yield _summary(comparison.overall, comparison.baselines, 3, has_steps=False)
    if unscored := [escaped(env) for env in comparison.by_env if env not in comparison.scored_envs]:
        yield f"Left out, since no run there has a score: {', '.join(unscored)}."
    counts = {}
    for method, entry in comparison.overall.items():
        scored = Counter(each.env for each in entry.results if each.score is not None)
        counts[escaped(str(method))] = {scored[env] for env in comparison.scored_envs}
    if lacking := [name for name, each in counts.items() if 0 in each]:
        yield f"No figures, for lack of a score on every env: {'; '.join(lacking)}."
    if uneven := [name for name, each in counts.items() if 0 not in each and len(each) > 1]:
        yield f"Envs with more scored runs weigh more in the IQM, median and mean of: {'; '.join(uneven)}."
    yield from _warnings(comparison.overall, [min(each) for each in counts.values()])


def _env_section(env: str, entries: _Entries, baselines: dict[Method, Method]) -> Iterator[str]:
    scores = np.concatenate([entry.scores for entry in entries.values()])
    largest = np.abs(scores[np.isfinite(scores)]).max(initial=0) or 1
    decimals = max(1, 3 - math.floor(math.log10(largest)))  # The largest score gets four digits at any scale.
    yield f"## {escaped(env)}"
    yield _summary(entries, baselines, decimals, has_steps=True)
    yield from _warnings(entries, [len(entry.scores) for entry in entries.values()])
    seeds = sorted({each.seed for entry in entries.values() for each in entry.results})
    cells = {name: {each.seed: _score(each, decimals) for each in entry.results} for name, entry in entries.items()}
    for start in range(0, len(seeds), _SEEDS_PER_TABLE):
        shown = seeds[start : start + _SEEDS_PER_TABLE]
        yield _table(_names(name) | {f"Seed {n}": row.get(n, _MISSING) for n in shown} for name, row in cells.items())


def _summary(entries: _Entries, baselines: dict[Method, Method], decimals: int, *, has_steps: bool) -> str:
    rows = []
    for method, entry in entries.items():
        row = _names(method)
        if has_steps:
            budgets = sorted({each.timesteps for each in entry.results if each.timesteps})
            row["Steps"] = " or ".join(f"{steps:,}" for steps in budgets)
        row["Runs"] = _count(entry.results)
        row["IQM"] = _estimate(entry.iqm, decimals)
        for name, statistic in (("Median", np.median), ("Mean", np.mean)):
            row[name] = _MISSING if entry.iqm is None else _number(float(statistic(entry.scores)), decimals)
        if baselines:
            baseline = baselines.get(method)
            row["P(improvement)"] = "baseline" if baseline is None else _estimate(entry.improvement, 2)
            row["Over"] = "" if baseline is None else escaped(str(baseline))
        rows.append(row)
    return _table(rows)


def _warnings(entries: _Entries, counts: list[int]) -> Iterator[str]:
    results = [each for entry in entries.values() for each in entry.results]
    if unscored := [each for each in results if each.score is None]:
        yield f"**Incomplete:** {_tally(unscored)}. Such runs have no score, and are in no figure."
    if any(each.status == DIVERGED for each in results):
        yield "**Diverged** runs count as -inf, below every score. So does a figure that depends on one."
    if 0 < (fewest := min(filter(None, counts), default=0)) < _ENOUGH_RUNS:
        single = " One run gives no interval." if fewest == 1 else ""
        yield (
            f"**Few seeds:** as few as {fewest}. "
            f"With fewer than {_ENOUGH_RUNS}, intervals tend to be too narrow, so take them as a rough guide.{single}"
        )


def _names(method: Method) -> dict[str, str]:
    return {"Algorithm": escaped(method.algorithm), "Variant": escaped(method.variant)}


def _tally(results: list[Result]) -> str:
    return ", ".join(f"{count} {status}" for status, count in sorted(Counter(each.status for each in results).items()))


def _count(results: list[Result]) -> str:
    scored = sum(each.score is not None for each in results)
    count = str(scored) if scored == len(results) else f"{scored} of {len(results)}"
    others = _tally([each for each in results if each.status != COMPLETE])
    return f"{count} ({others})" if others else count


def _score(result: Result, decimals: int) -> str:
    return result.status if result.score is None or result.status == DIVERGED else _number(result.score, decimals)


def _number(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0.0:.{decimals}f}"  # Adding zero turns -0.0 into 0.0.


def _estimate(estimate: Estimate | None, decimals: int) -> str:
    if estimate is None:
        return _MISSING
    ends = ", ".join(_number(end, decimals) for end in estimate.interval or ())
    return _number(estimate.value, decimals) + (f" [{ends}]" if ends else "")


def _table(rows: Iterable[dict[str, str]]) -> str:
    """Pad the columns, since the table is also read in a terminal, and leave out those that are empty."""
    rows = list(rows)
    columns = []
    for name in rows[0]:
        if any(cells := [row[name] for row in rows]):
            width = max(map(len, [name, *cells]))
            is_text = name in ("Algorithm", "Variant", "Over")
            cells = [name, "-" * width if is_text else "-" * (width - 1) + ":", *cells]
            columns.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
