"""Drawing a study: its history, and which parameters mattered."""

import itertools
import math
import warnings
from pathlib import Path
from typing import Any

import optuna
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.trial import FrozenTrial, TrialState

from sb3_ext.runs.plots import literal, picture_format, save_picture
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.definition import without_optuna_notices

_LEAST_TRIALS = 20  # The best tenth is compared with the rest, and that should be more than one.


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
    if diverged := [trial.number for trial in trials if trial_attrs.DIVERGED in trial.user_attrs]:
        on_the_floor = panel.get_xaxis_transform()  # They have no score.
        panel.plot(diverged, [0.02] * len(diverged), "v", color="C3", label="Diverged", transform=on_the_floor)
    best = list(itertools.accumulate((trial.values[0] for trial in complete), max))
    numbers = [*(trial.number for trial in complete), trials[-1].number]
    panel.step(numbers, [*best, best[-1]], where="post", color="C1", label="Best so far")
    for trial in filter(trial_attrs.is_baseline, complete):
        panel.axhline(trial.values[0], color="C2", linestyle="--", label="The config as it stands")
    panel.set(xlabel="Trial", ylabel="Score")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.grid(alpha=0.25)
    panel.legend(loc="upper left", bbox_to_anchor=(0, -0.14), frameon=False, ncols=5)


def importances(trials: list[FrozenTrial], names: list[str]) -> dict[str, float]:
    """Optuna's, which sum to 1. Empty if there is too little to go by."""
    usable = [each for each in trials if each.state in trial_attrs.COUNTED and each.params.keys() >= set(names)]
    merits = sorted(set(map(_merit, usable)))
    if len(usable) < _LEAST_TRIALS or len(merits) == 1:
        return {}
    ranks = {merit: rank for rank, merit in enumerate(merits)}  # PED-ANOVA goes by the order alone.
    with without_optuna_notices(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        study = optuna.create_study(direction="maximize")
        for each in usable:
            rank = ranks[_merit(each)]
            study.add_trial(optuna.create_trial(value=rank, params=each.params, distributions=each.distributions))
        return optuna.importance.get_param_importances(study, params=names)


def _merit(trial: FrozenTrial) -> tuple[float, float]:
    """Without the pruned and the diverged, a parameter that ruins trials would seem not to matter."""
    if trial.value is None:
        return -math.inf, 0
    return math.inf if trial.state == TrialState.COMPLETE else trial.last_step or 0, trial.value


def _draw_importances(panel: Axes, shares: dict[str, float]) -> None:
    if not shares:
        note = f"Importances need {_LEAST_TRIALS} trials besides the baseline,\nwith scores that differ."
        panel.text(0.5, 0.5, note, ha="center", va="center", transform=panel.transAxes)
        panel.set_axis_off()
        return
    panel.bar_label(panel.barh([literal(name) for name in shares], list(shares.values())), fmt="%.2f", padding=3)
    panel.invert_yaxis()
    panel.set(xlabel="Importance (PED-ANOVA)")
