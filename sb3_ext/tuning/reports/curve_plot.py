"""Plotting IQM learning curves, if the runs' folders are beside the results."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_ext._errors import UsageError
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.plots import TRAINING_RETURN, align_curves, draw_curve, label_curves, make_panels, read_curve
from sb3_ext.tuning.reports.comparison import Comparison, Entry
from sb3_ext.tuning.reports.estimates import bootstrap, iqm
from sb3_ext.tuning.reports.results_csv import COMPLETE, DIVERGED, Method, Result

_EVALUATION_RETURN = "eval/mean_reward"
_RESAMPLES = 2000
_Curves = dict[Result, tuple[np.ndarray, np.ndarray]]


def draw_curves(comparison: Comparison, folder: Path) -> Figure | None:
    """Return ``None`` if no complete run with a curve is found."""
    chosen = {env: _chosen_curves(entries, folder) for env, entries in comparison.by_env.items()}
    envs = [env for env, (_, curves) in chosen.items() if any(each.status == COMPLETE for each in curves)]
    if not envs:
        return None
    figure, panels = make_panels(envs, height=4.2 + 0.25 * len(comparison.methods))
    for env, panel in panels.items():
        metric, curves = chosen[env]
        logged = np.concatenate([values for _, values in curves.values()])
        floor = logged[np.isfinite(logged)].min(initial=np.inf)
        for method, entry in comparison.by_env[env].items():
            _draw_entry(panel, method, entry, curves, comparison.methods.index(method), floor)
        label_curves(panel, metric, "Line: IQM of the runs. Band: 95% interval.")
    return figure


def _chosen_curves(entries: dict[Method, Entry], folder: Path) -> tuple[str, _Curves]:
    """Prefer evaluations, which measure the same as the score. Use the training return if a run has too few."""
    runs = {}
    for result in (each for entry in entries.values() for each in entry.results):
        if result.score is not None and result.run and RunFolder.is_at(folder / result.run):
            runs[result] = RunFolder.open(folder / result.run)
    evaluations = _read(runs, _EVALUATION_RETURN)
    if all(each in evaluations and len(evaluations[each][0]) > 1 for each in runs if each.status == COMPLETE):
        return _EVALUATION_RETURN, evaluations
    training = _read(runs, TRAINING_RETURN)
    return (TRAINING_RETURN, training) if training else (_EVALUATION_RETURN, evaluations)


def _read(runs: dict[Result, RunFolder], metric: str) -> _Curves:
    curves = {}
    for result, run in runs.items():
        with suppress(UsageError):  # The legend tells how many runs a curve has.
            curves[result] = read_curve(run, metric)
    return curves


def stacked(results: list[Result], curves: _Curves) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps, and a column of values for each run that has a curve or has diverged."""
    if not (complete := [curves[each] for each in results if each.status == COMPLETE and each in curves]):
        return np.empty(0), np.empty((0, 0))
    steps, values = align_curves(complete)
    diverged = [
        np.interp(steps, *curves[each], right=-np.inf) if each in curves else np.full(len(steps), -np.inf)
        for each in results
        if each.status == DIVERGED
    ]
    return steps, np.nan_to_num(np.column_stack([*values, *diverged]), nan=-np.inf, neginf=-np.inf)


def _draw_entry(panel: Axes, method: Method, entry: Entry, curves: _Curves, number: int, floor: float) -> None:
    steps, values = stacked(entry.results, curves)
    diverged = sum(each.status == DIVERGED for each in entry.results)
    drawn, total = values.shape[1] if len(steps) else 0, len(entry.results)
    count = f"runs: {total}" if drawn == total else f"runs: {drawn} of {total}"
    label = f"{method} ({count}{f', {diverged} diverged' if diverged else ''})"
    if not len(steps):
        draw_curve(panel, label, number, steps, steps, None)
        return
    ends = bootstrap(iqm, [values], _RESAMPLES)
    # matplotlib leaves a gap at an infinity. That suits the line, but the band should reach the bottom.
    band = None if ends is None else (np.maximum(ends[0], floor), np.maximum(ends[1], floor))
    draw_curve(panel, label, number, steps, iqm([values]), band)
