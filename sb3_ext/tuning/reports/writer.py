"""Writing a sweep's report into a folder."""

from pathlib import Path

from sb3_ext._files import write_text
from sb3_ext.runs.plots import save_picture
from sb3_ext.tuning.paths import require_folder_or_nothing
from sb3_ext.tuning.reports.comparison import compare
from sb3_ext.tuning.reports.curve_plot import draw_curves
from sb3_ext.tuning.reports.interval_plot import draw_intervals
from sb3_ext.tuning.reports.markdown import to_markdown
from sb3_ext.tuning.reports.results_csv import read_results
from sb3_ext.tuning.sweeps.folder_format import RESULTS, read_record


def report(folder: str | Path, *, baseline: str | None = None, out: str | Path | None = None) -> Path:
    """Write a sweep's interquartile means and bootstrap intervals as ``report.md`` and plots, and return that file.

    A diverged run counts as minus infinity. Failed and unfinished runs are listed, and count in no statistic.

    :param folder: a sweep's folder, with or without its runs, or its ``results.csv`` under any name
    :param baseline: a variant, an option's ``KEY=VALUE``, an algorithm or ``ALGO/VARIANT``, for the probability of
        improvement; by default the first variant, option or algorithm that the runs differ in
    :param out: a folder; by default ``report`` beside ``results.csv``, or ``NAME-report`` beside ``NAME.csv``
    :raises UsageError: for a mistake in the results or the arguments, before anything is written
    """
    path = Path(folder, RESULTS) if Path(folder).is_dir() else Path(folder)
    read_record(path.parent)  # This refuses a newer format.
    comparison = compare(read_results(path), baseline)
    title, default = (
        (path.resolve().parent.name, "report") if path.name == RESULTS else (path.stem, f"{path.stem}-report")
    )
    out = path.parent / default if out is None else Path(out)
    require_folder_or_nothing(out, "write the report into")

    pictures = {}
    if comparison.scored_envs:
        pictures["intervals.png"] = "IQMs and their intervals", draw_intervals(comparison)
    if (curves := draw_curves(comparison, path.parent)) is not None:
        pictures["curves.png"] = "IQM learning curves", curves
    text = to_markdown(title, comparison, {name: caption for name, (caption, _) in pictures.items()})
    out.mkdir(parents=True, exist_ok=True)
    for name in {"intervals.png", "curves.png"} - pictures.keys():  # An earlier report may have left these.
        (out / name).unlink(missing_ok=True)
    for name, (_, figure) in pictures.items():
        save_picture(figure, out / name)
    write_text(out / "report.md", text)
    return out / "report.md"
