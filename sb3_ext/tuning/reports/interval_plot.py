"""Plotting each method's IQM, with its interval and its runs."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_ext.runs.plots import colour_of, escape_dollars, make_panels
from sb3_ext.tuning.reports.comparison import Comparison, Entry
from sb3_ext.tuning.reports.results_csv import Method

_OVERALL = "All envs"


def draw_intervals(comparison: Comparison) -> Figure:
    tables = {_OVERALL: comparison.overall} if comparison.overall else {}
    tables |= {env: comparison.by_env[env] for env in comparison.scored_envs}
    figure, panels = make_panels(list(tables), height=1.4 + 0.5 * len(comparison.methods))
    for title, panel in panels.items():
        _draw_panel(panel, tables[title], comparison.methods)
        panel.set_xlabel("Normalised score" if title == _OVERALL else "Score")
    figure.supxlabel("Line: IQM. Bar: 95% interval. Dots: runs.", fontsize="medium")
    return figure


def _draw_panel(panel: Axes, entries: dict[Method, Entry], methods: list[Method]) -> None:
    scores = np.concatenate([entry.scores for entry in entries.values()])
    finite = scores[np.isfinite(scores)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    margin = 0.08 * (high - low or abs(high) or 1)
    edge = low - margin  # Minus infinity is drawn here.
    for row, (method, entry) in enumerate(entries.items()):
        colour = colour_of(methods.index(method))
        if entry.iqm is None:
            continue
        panel.plot(entry.scores, np.full(len(entry.scores), row + 0.3), ".", color=colour, alpha=0.7)
        if entry.iqm.interval:
            start, end = (max(each, edge) for each in entry.iqm.interval)
            panel.barh(row, end - start, 0.4, start, color=colour, alpha=0.6)
        if math.isfinite(entry.iqm.value):
            panel.vlines(entry.iqm.value, row - 0.2, row + 0.2, color="black")
        if np.isinf(entry.scores).any():
            panel.plot(edge, row + 0.3, "<", color=colour, clip_on=False)
    panel.set_yticks(range(len(entries)), [_label(*each) for each in entries.items()])
    panel.set(xlim=(edge, high + margin), ylim=(len(entries) - 0.4, -0.5))
    panel.locator_params(axis="x", nbins=5)
    panel.grid(False, axis="y")


def _label(method: Method, entry: Entry) -> str:
    diverged, unscored = int(np.isinf(entry.scores).sum()), len(entry.results) - len(entry.scores)
    notes = ", ".join(f"{count} {what}" for count, what in ((diverged, "diverged"), (unscored, "unscored")) if count)
    return escape_dollars(textwrap.fill(str(method), 36)) + (f"\n({notes})" if notes else "")
