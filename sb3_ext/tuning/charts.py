"""Drawing a study: its history, and which parameters mattered."""

import itertools
import warnings
from pathlib import Path
from typing import Any

import optuna
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.trial import FrozenTrial, TrialState

from sb3_ext.runs.plotting import literal, picture_format, save_picture
from sb3_ext.tuning import marks
from sb3_ext.tuning.definitions import without_optuna_notices

_LEAST_TRIALS = 5


def draw_study(study: optuna.Study, definition: dict[str, Any], out: Path) -> None:
    picture_format(out)
    save_picture(draw(study.study_name, study.get_trials(deepcopy=False), list(definition["space"])), out)


def draw(title: str, trials: list[FrozenTrial], names: list[str]) -> Figure:
    figure = Figure(figsize=(12, max(4.6, 0.3 * len(names))), layout="constrained")
    figure.suptitle(literal(title))
    history, importance = figure.subplots(1, 2, width_ratios=(3, 2))
    _draw_history(history, trials)
    _draw_importances(importance, importances(trials, names))
    for panel in (history, importance):
        panel.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_history(panel: Axes, trials: list[FrozenTrial]) -> None:
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    pruned = [trial for trial in trials if trial.state == TrialState.PRUNED and trial.values]
    for label, group, marker, colour in (("Complete", complete, "o", "C0"), ("Pruned", pruned, "x", "0.6")):
        if group:
            points = [(trial.number, trial.values[0]) for trial in group]
            panel.plot(*zip(*points, strict=True), marker, color=colour, label=label)
    best = list(itertools.accumulate((trial.values[0] for trial in complete), max))
    panel.step([trial.number for trial in complete], best, where="post", color="C1", label="Best so far")
    for trial in filter(marks.is_baseline, complete):
        panel.axhline(trial.values[0], color="C2", linestyle="--", label="The config as it stands")
    panel.set(xlabel="Trial", ylabel="Score")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.grid(alpha=0.25)
    panel.legend(loc="upper left", bbox_to_anchor=(0, -0.14), frameon=False, ncols=4)


def importances(trials: list[FrozenTrial], names: list[str]) -> dict[str, float]:
    """Optuna's, which sum to 1. Empty if there is too little to go by."""
    usable = [each for each in marks.ranked(trials) if each.params.keys() >= set(names)]
    if len(usable) < _LEAST_TRIALS or usable[0].value == usable[-1].value:
        return {}
    with without_optuna_notices(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (study := optuna.create_study(direction="maximize")).add_trials(usable)
        return optuna.importance.get_param_importances(study, params=names)


def _draw_importances(panel: Axes, shares: dict[str, float]) -> None:
    if not shares:
        note = f"Importances need {_LEAST_TRIALS} complete trials,\nwith scores that differ."
        panel.text(0.5, 0.5, note, ha="center", va="center", transform=panel.transAxes)
        panel.set_axis_off()
        return
    panel.bar_label(panel.barh([literal(name) for name in shares], list(shares.values())), fmt="%.2f", padding=3)
    panel.invert_yaxis()
    panel.set(xlabel="Importance (PED-ANOVA)")
