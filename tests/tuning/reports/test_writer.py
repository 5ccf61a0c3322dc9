"""What a report prints and draws."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from sb3_ext.config.yaml_io import to_yaml
from sb3_ext.tuning import report
from sb3_ext.tuning.reports.comparison import compare
from sb3_ext.tuning.reports.curve_plot import stacked
from sb3_ext.tuning.reports.markdown import to_markdown
from sb3_ext.tuning.reports.results_csv import Method, read_results
from tests.support.studies import ENV, arrays, write_results

INF = math.inf
A, B = Method("ppo", "a"), Method("ppo", "b")


def markdown(**envs):
    return to_markdown("title", compare(read_results(write_results(**envs)), None), {})


def rows(text):
    """The tables' rows, as a renderer shows them."""
    found, is_in_row = [], False
    for token in MarkdownIt().enable("table").parse(text):
        if token.type in ("tr_open", "tr_close") and (is_in_row := token.type == "tr_open"):
            found.append([])
        elif is_in_row and token.type == "inline":
            assert {child.type for child in token.children} <= {"text"}
            found[-1].append("".join(child.content for child in token.children))
    return found


@pytest.mark.quick
def test_every_run_is_shown_and_a_diverged_one_is_below_all():
    text = markdown(E={"a": [5, 5, 5, 5], "b": [5, 5, 5, "diverged"], "c": [9, "failed", "running", "waiting"]})
    assert [row[3:8] for row in rows(text)[1:4]] == [
        ["4", "5.000 [5.000, 5.000]", "5.000", "5.000", "baseline"],
        ["4 (1 diverged)", "5.000 [-inf, 5.000]", "5.000", "-inf", "0.38 [0.12, 0.50]"],
        ["1 of 4 (1 failed, 1 running, 1 waiting)", "9.000", "9.000", "9.000", "1.00"],
    ]
    assert rows(text)[-1] == ["ppo", "c", "9.000", "failed", "running", "waiting"]
    assert all(caution in text for caution in ("**Incomplete", "**Diverged", "**Few seeds"))
    plenty = markdown(E={"a": range(11)})
    assert "**" not in plenty
    assert rows(plenty)[-1] == ["ppo", "a", "10.00"]


def test_the_order_of_the_envs_changes_no_interval():
    envs = {"One": {"a": [1, 5, 2, 8], "b": [3, 9, 4, 0]}, "Two": {"a": [7, 1, 6], "b": [2, 3, 9]}}
    first, second = (
        compare(read_results(write_results(**dict(way(envs.items())))), None).overall[B] for way in (list, reversed)
    )
    assert (first.iqm, first.improvement) == (second.iqm, second.improvement)


def test_no_earlier_plot_outlives_its_report():
    Path("report").mkdir()
    Path("report/curves.png").touch()
    assert [path.name for path in report(write_results(One={"a": ["waiting"]})).parent.iterdir()] == ["report.md"]


@pytest.mark.quick
def test_envs_are_normalised_before_they_are_pooled():
    envs = {"E": {"a": [0, 20], "b": [60, 100], "c": [50]}, "F": {"a": [-3, -1], "b": [-2, -2]}, "G": {"a": ["failed"]}}
    overall = compare(read_results(write_results(**envs)), None).overall
    assert [overall[each].iqm.value for each in (A, B)] == pytest.approx([(0 + 0.2) / 2, (0.5 + 0.6) / 2])
    assert overall[B].improvement.value == (1 + 0.5) / 2
    text = markdown(**envs)
    assert "no run there has a score: G." in text
    assert "lack of a score on every env: ppo/c." in text
    level = compare(read_results(write_results(E={"a": [7, "diverged"]}, F={"a": ["diverged"]})), None)
    assert list(level.overall[A].scores) == [1, -INF, -INF]


def test_other_mistakes(command):
    assert "Cannot read results.csv" in command("report .", status=2).err
    write_results(E={"plain": [1], "b": [2]})
    assert "Did you mean 'plain'?" in command("report . --baseline plane", status=2).err
    assert "names every row" in command("report . --baseline ppo", status=2).err
    assert "results.csv is a file" in command("report . --out results.csv/x", status=2).err
    Path("sweep.json").write_text(json.dumps({"format": 2}))
    assert "sweep format 2. Upgrade sb3-ext" in command("report results.csv", status=2).err


def test_names_stay_text(command):
    names = ["a|b", r"$\nonsense$ \$", "_x_ *y* <b>&amp;"]
    write_results(**{"$^$": dict(zip(names, ([1, 2], [3, "diverged"], ["waiting"]), strict=True))}).rename("mine.csv")
    printed = command("report mine.csv").out
    assert [row[1] for row in rows(printed)[1:4]] == names
    assert printed == Path("mine-report/report.md").read_text()
    assert {path.name for path in Path("mine-report").iterdir()} == {"report.md", "intervals.png"}


def test_a_diverged_runs_curve_is_below_all_once_it_ends():
    results = read_results(write_results(E={"a": [1, "diverged", "diverged", "running"]}))
    curves = {results[0]: arrays([10, 20, 30], [1, 2, 3]), results[1]: arrays([10, 20], [5, 6])}
    assert stacked(results, curves)[1].tolist() == [[1, 5, -INF], [2, 6, -INF], [3, -INF, -INF]]


def test_a_report_needs_neither_torch_nor_optuna():
    write_results(E={"a": ["waiting"]})
    code = "import sys, sb3_ext.tuning as t; t.report('.'); assert not {'torch', 'optuna'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_real_sweep(command):
    variants = {"low": None, "high": {"env_kwargs.reward": 2}, "nan": {"env_kwargs.fault": "nan"}}
    grid = {"algorithms": "a2c", "envs": ENV, "seeds": 2, "config": "config.yml", "episodes": 1, "variants": variants}
    Path("grid.yml").write_text(to_yaml(grid))
    command("sweep grid.yml")
    printed = command("report runs/grid").out
    assert [row[4::3] for row in rows(printed)[1:4]] == [
        ["0.500 [0.500, 0.500]", "baseline"],
        ["2.000 [2.000, 2.000]", "1.00 [1.00, 1.00]"],
        ["-inf [-inf, -inf]", "0.00 [0.00, 0.00]"],
    ]
    assert "(curves.png)" in printed
    assert Path("runs/grid/report/curves.png").read_bytes().startswith(b"\x89PNG")
