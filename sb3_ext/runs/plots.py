"""Reading runs' learning curves, grouping them over seeds, and drawing them. This module must not import torch."""

import json
import logging
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_ext._errors import UsageError, suggestion
from sb3_ext._files import atomic_write
from sb3_ext.config.config import read_header
from sb3_ext.config.env_ids import without_module
from sb3_ext.config.nested_keys import flatten
from sb3_ext.config.settings import BOOKKEEPING
from sb3_ext.config.yaml_io import read_document
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.tables import STEPS, read_rows

TRAINING_RETURN = "rollout/ep_rew_mean"
_AXIS_LABELS = {TRAINING_RETURN: "Return of recent training episodes", "eval/mean_reward": "Return in evaluation"}
_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_LINE_STYLES = ("-", "--", ":", "-.")
_COLUMNS = 3
_MAX_POINTS = 400

Curve: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Steps, and the values at those steps."""

logger = logging.getLogger("sb3_ext")


class Experiment(NamedTuple):
    """Runs that differ in nothing but their seeds."""

    env_id: str
    label: str
    """The algorithm, and the settings in which this differs from its other experiments on the env."""
    runs: list[RunFolder]


def find_runs(paths: Iterable[str | Path]) -> list[RunFolder]:
    """Open the runs at the paths. Each path is a run, or a folder with runs at any depth."""
    found: dict[Path, RunFolder] = {}
    for path in map(Path, paths):
        records = [] if RunFolder.is_at(path) else sorted(path.rglob("run.json"))
        inside = [record.parent for record in records if not record.parent.name.startswith(".")]
        found |= {each.resolve(): RunFolder.open(each) for each in inside or [path]}
    return list(found.values())


def experiments_of(runs: Iterable[RunFolder]) -> list[Experiment]:
    groups: dict[tuple[str, str], dict[str, list[RunFolder]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        document = read_document(run.config)
        if (header := read_header(document)) is None or not isinstance(entry := document.data.get(header[1]), dict):
            raise UsageError(f"{run.config} is not a run's config, or is damaged.")
        values = flatten({key: value for key, value in entry.items() if key not in BOOKKEEPING})
        settings = {name: value for name, value in values.items() if value != {}}  # An empty mapping sets nothing.
        groups[without_module(header[1]), header[0].label][json.dumps(settings, sort_keys=True)].append(run)

    experiments = []
    for (env_id, algorithm), variants in groups.items():
        all_settings = [json.loads(key) for key in variants]
        for settings, members in zip(all_settings, variants.values(), strict=True):
            differing = (name for name in settings if any(each.get(name) != settings[name] for each in all_settings))
            label = ", ".join([algorithm, *(f"{name}={settings[name]}" for name in differing)])
            experiments.append(Experiment(env_id, label, members))
    return experiments


def read_curve(run: RunFolder, metric: str) -> Curve:
    """Read the logged values of a metric, and raise ``UsageError`` if there are none."""
    rows = read_rows(run.evaluations) + read_rows(run.progress)
    try:
        points = {int(row[STEPS]): float(row[metric]) for row in rows if row.get(metric)}
    except ValueError:
        raise UsageError(f"{run.path} has logged {metric} as text, which cannot be drawn.") from None
    if not points:
        logged = sorted({name for row in rows for name in row} - {STEPS})
        raise UsageError(f"{run.path} has not logged {metric}.{suggestion(metric, set(logged) - {metric})}")
    steps = sorted(points)
    return np.array(steps), np.array([points[step] for step in steps])


def align_curves(curves: list[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Resample the curves, one to a row, on the steps that all cover, so that a mean does not jump where one ends."""
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    grid = np.unique(np.concatenate([steps[(steps >= first) & (steps <= last)] for steps, _ in curves]))
    if len(grid) > _MAX_POINTS:
        grid = np.linspace(first, last, _MAX_POINTS)
    return grid, np.array([np.interp(grid, steps, values) for steps, values in curves])


def plot(runs: str | Path | Iterable[str | Path], out: str | Path, *, metric: str = TRAINING_RETURN) -> Path:
    """Draw a panel for each env, and a curve for each experiment: the mean over seeds, in a band from min to max.

    :param runs: runs, or folders that hold runs
    :param out: a ``.png``, ``.svg``, ``.pdf`` or ``.jpg`` file
    :param metric: a column of the runs' ``progress.csv`` or ``evaluations.csv``, such as ``eval/mean_reward``
    """
    picture_format(out := Path(out))
    save_picture(draw(experiments_of(find_runs([runs] if isinstance(runs, str | Path) else runs)), metric), out)
    return out


def picture_format(out: Path) -> str:
    if (kind := out.suffix.lower()[1:]) not in _FORMATS:
        raise UsageError(f"A plot's name must end in .png, .svg, .pdf or .jpg; got {out}.")
    return kind


def save_picture(figure: Figure, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as stream:
        figure.savefig(stream, format=picture_format(out), dpi=150, bbox_inches="tight")


def draw(experiments: list[Experiment], metric: str) -> Figure:
    curves = _read_curves(experiments, metric)
    env_ids = list(dict.fromkeys(experiment.env_id for experiment, _ in curves))
    labels = list(dict.fromkeys(experiment.label for experiment, _ in curves))
    figure, panels = make_panels(env_ids)
    for (env_id, label, _), members in curves:
        steps, values = align_curves(members)
        if not len(steps):
            logger.warning("The runs of %s have logged no overlapping steps.", label)
        count = f" ({len(members)} runs)" if len(members) > 1 else ""
        band = (values.min(axis=0), values.max(axis=0)) if len(members) > 1 else None
        draw_curve(panels[env_id], label + count, labels.index(label), steps, values.mean(axis=0), band)
    for panel in panels.values():
        label_curves(panel, metric, "Line: mean of the runs. Band: minimum to maximum." if panel.collections else None)
    return figure


def make_panels(titles: list[str], height: float = 4.6) -> tuple[Figure, dict[str, Axes]]:
    rows, columns = -(-len(titles) // _COLUMNS), min(len(titles), _COLUMNS)
    figure = Figure(figsize=(6 * columns, height * rows), layout="constrained")
    panels = {title: figure.add_subplot(rows, columns, index + 1) for index, title in enumerate(titles)}
    for title, panel in panels.items():
        panel.set_title(escape_dollars(title))
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def label_curves(panel: Axes, metric: str, legend_title: str | None) -> None:
    panel.set(xlabel="Steps", ylabel=_AXIS_LABELS.get(metric, escape_dollars(metric)))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.legend(loc="upper left", bbox_to_anchor=(0, -0.16), frameon=False, title=legend_title, alignment="left")


def _read_curves(experiments: list[Experiment], metric: str) -> list[tuple[Experiment, list[Curve]]]:
    """A run that has not logged the metric is left out with a warning. If none has logged it, that is an error."""
    curves, problems = [], []
    for experiment in experiments:
        members = []
        for run in experiment.runs:
            try:
                members.append(read_curve(run, metric))
            except UsageError as error:
                problems.append(str(error))
                continue
            if run.record()["status"] != "finished":
                logger.warning("%s is not finished, so the curve of its experiment ends early.", run.path)
        if members:
            curves.append((experiment, members))
    if not curves:
        raise UsageError(problems[0] if problems else "There are no runs to plot.")
    for problem in problems:
        logger.warning("%s It is left out.", problem)
    return curves


def draw_curve(
    panel: Axes,
    label: str,
    number: int,
    steps: np.ndarray,
    line: np.ndarray,
    band: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    style = "o" if len(steps) == 1 else _LINE_STYLES[number // 10 % len(_LINE_STYLES)]
    panel.plot(steps, line, style, color=colour_of(number), label=escape_dollars(textwrap.fill(label, 70)))
    if band is not None:
        panel.fill_between(steps, *band, color=colour_of(number), alpha=0.2, linewidth=0)


def colour_of(number: int) -> str:
    return f"C{number % 10}"


def escape_dollars(text: str) -> str:
    """Escape dollar signs, between which matplotlib would read text as a formula."""
    return text.replace("$", r"\$")
