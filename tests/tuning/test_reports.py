"""Reports of sweeps: the statistics, reading results, and what is printed and drawn."""

import csv
import io
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

from sb3_ext import UsageError
from sb3_ext.config.yaml_io import to_yaml
from sb3_ext.tuning import report
from sb3_ext.tuning.reports.baselines import pair_with_baselines
from sb3_ext.tuning.reports.comparison import compare
from sb3_ext.tuning.reports.curve_plot import stacked
from sb3_ext.tuning.reports.estimates import estimate, improvement, iqm
from sb3_ext.tuning.reports.markdown import to_markdown
from sb3_ext.tuning.reports.results_csv import Contender, read_results
from sb3_ext.tuning.sweeps.folder_format import COLUMNS
from tests.support.studies import ENV, write_files

INF = math.inf
A, B = Contender("ppo", "a"), Contender("ppo", "b")


def write(**envs):
    """Each env maps variants to their seeds' scores, or statuses."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(COLUMNS)
    for env, variants in envs.items():
        for variant, scores in variants.items():
            for seed, score in enumerate(scores):
                outcome = (score, "", "") if isinstance(score, str) else ("complete", score, 0)
                writer.writerow(("ppo", env, variant, seed, 1000, *outcome, f"seed-{seed}"))
    (path := Path("results.csv")).write_text(text.getvalue(), encoding="utf-8")
    return path


def markdown(**envs):
    return to_markdown("title", compare(read_results(write(**envs)), None), {})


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


def arrays(*strata):
    return [np.array(each, dtype=float) for each in strata]


def test_worked_values():
    assert iqm(arrays([100, 1, 2, 3], [4, 5, 7, -50])) == (2 + 3 + 4 + 5) / 4
    assert iqm(arrays([1, 2, 9])) == 4
    assert improvement(arrays([1, 2, 3], [2, 0])) == (1 + 1.5 + 2) / 6
    assert improvement(arrays([1, 2, 3], [2, 0], [-INF], [-INF, 5])) == (0.75 + 0.25) / 2
    # All three draws are the lowest run once in 27 times, which is more than 2.5%. All four are once in 256.
    assert estimate(iqm, arrays([1, 2, 9])) == (4, (1, 9))
    assert estimate(iqm, arrays([0, 0], [1, 1])) == (0.5, (0.5, 0.5))  # Unstratified, it would reach 0 and 1.
    assert estimate(iqm, arrays([3])) == (3, None)


def test_intervals_are_scipys():
    strata = list(np.random.default_rng(1).normal(size=(2, 12)))
    for statistic in (iqm, improvement):
        theirs = stats.bootstrap(
            strata, lambda *each, axis, f=statistic: f(each), method="percentile", random_state=np.random.default_rng(2)
        )
        assert estimate(statistic, strata).interval == pytest.approx(theirs.confidence_interval, abs=0.03)


SCORES = st.lists(st.integers(-5, 5).map(float) | st.just(-INF), min_size=2, max_size=9)


@settings(max_examples=15)
@given(SCORES, SCORES)
def test_order_is_irrelevant_and_diverging_never_helps(ours, theirs):
    found = estimate(iqm, arrays(ours))
    assert found == estimate(iqm, arrays(ours[::-1]))
    assert min(ours) <= found.interval[0] <= found.value <= found.interval[1] <= max(ours)
    chance = improvement(arrays(ours, theirs))
    assert chance == pytest.approx(np.mean([(x > y) + (x == y) / 2 for x in ours for y in theirs]))
    assert iqm(arrays([-INF, *ours[1:]])) <= found.value
    assert improvement(arrays([-INF, *ours[1:]], theirs)) <= chance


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
        compare(read_results(write(**dict(way(envs.items())))), None).overall[B] for way in (list, reversed)
    )
    assert (first.iqm, first.improvement) == (second.iqm, second.improvement)


def test_no_earlier_plot_outlives_its_report():
    Path("report").mkdir()
    Path("report/curves.png").touch()
    assert [path.name for path in report(write(One={"a": ["waiting"]})).parent.iterdir()] == ["report.md"]


def test_envs_are_normalised_before_they_are_pooled():
    envs = {"E": {"a": [0, 20], "b": [60, 100], "c": [50]}, "F": {"a": [-3, -1], "b": [-2, -2]}, "G": {"a": ["failed"]}}
    overall = compare(read_results(write(**envs)), None).overall
    assert [overall[each].iqm.value for each in (A, B)] == pytest.approx([(0 + 0.2) / 2, (0.5 + 0.6) / 2])
    assert overall[B].improvement.value == (1 + 0.5) / 2
    text = markdown(**envs)
    assert "no run there has a score: G." in text
    assert "lack of a score on every env: ppo/c." in text
    level = compare(read_results(write(E={"a": [7, "diverged"]}, F={"a": ["diverged"]})), None)
    assert list(level.overall[A].scores) == [1, -INF, -INF]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, "x/b>x/a y/b>y/a"),
        ("b", "x/a>x/b y/a>y/b"),
        ("y", "x/a>y/a x/b>y/b"),
        ("y/a", "x/a>y/a x/b>y/a y/b>y/a"),
    ],
)
def test_baselines(name, expected):
    pairs = pair_with_baselines([Contender(algorithm, variant) for algorithm in "xy" for variant in "ab"], name)
    assert " ".join(f"{each}>{baseline}" for each, baseline in pairs.items()) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, {2: 0, 3: 1}),
        ("b", {0: 2, 1: 3}),
        ("net.arch=[8,8]", {0: 1, 2: 3}),
        ("b,net.arch=[8]", {0: 2, 1: 2, 3: 2}),
    ],
)
def test_a_part_of_a_variant_as_the_baseline_compares_like_with_like(name, expected):
    variants = [f"{named},net.arch={arch}" for named in "ab" for arch in ("[8]", "[8,8]")]
    pairs = pair_with_baselines([Contender(algorithm, variant) for algorithm in "xy" for variant in variants], name)
    assert pairs == {
        Contender(algorithm, variants[each]): Contender(algorithm, variants[baseline])
        for algorithm in "xy"
        for each, baseline in expected.items()
    }


def test_a_part_that_all_variants_share_is_not_the_default_baseline():
    first, second = Contender("x", "a,n=1"), Contender("x", "a,n=2")
    assert pair_with_baselines([first, second], None) == {second: first}


def test_without_variants_the_first_algorithm_is_the_baseline():
    first, second = Contender("x", ""), Contender("y", "")
    assert pair_with_baselines([first, second], None) == {second: first}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n,,,\r\n"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
        lambda text: "My sweep\n" + text.replace(",", "\t").replace("status", " Status"),
        lambda text: "\n".join(",".join(["note", *line.split(",")[::-1]]) for line in text.splitlines()),
        lambda text: text.replace("ppo,E,b,0", ",".join(COLUMNS) + "\nppo,E,b,0.0"),
    ],
)
def test_results_read_the_same_however_they_are_saved(resave):
    expected = read_results(path := write(E={"a": [-1.5, "diverged"], "b": [2e-7]}))
    path.write_bytes(resave(path.read_text()).encode())
    assert read_results(path) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"mean_reward", b"score", "line 1: the header lacks mean_reward"),
        (b"std_reward", b"seed", "line 1: there are two columns named seed"),
        (b"2.5", b"nan", "line 3: mean_reward must be a finite number"),
        (b"2.5", b'"2,500"', "line 3: mean_reward must be .* got '2,500'"),
        (b"2.5", b"2,5", "line 3: the header has 9 cells, and this row has 10"),
        (b".5,0,seed-1\n", b"", "line 3: the header has 9 cells, and this row has 7"),
        (b"a,1,", b"a,0,", "line 3: seed 0 of ppo/a on E is also on line 2"),
        (b"a,1,", b"a,1.5,", "line 3: seed must be a whole number"),
        (b"1000", b"1.000", "line 2: timesteps must be a whole number"),
        (b"a,1,", b"\xe9,1,", "line 3: this is not UTF-8"),
        (b"seed-0", b'"seed-0', "line 2: this is not CSV"),
        (b"complete", b"done", "line 2: status must be one of"),
    ],
)
def test_a_mistake_is_told_with_its_line(old, new, message):
    path = write(E={"a": [1, 2.5]})
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(UsageError, match=f"results.csv, {message}"):
        report(path)
    assert not Path("report").exists()


def test_other_mistakes(command):
    assert "Cannot read results.csv" in command("report .", status=2).err
    write(E={"plain": [1], "b": [2]})
    assert "Did you mean 'plain'?" in command("report . --baseline plane", status=2).err
    assert "names every row" in command("report . --baseline ppo", status=2).err
    assert "results.csv is a file" in command("report . --out results.csv/x", status=2).err
    Path("sweep.json").write_text(json.dumps({"format": 2}))
    assert "sweep format 2. Upgrade sb3-ext" in command("report results.csv", status=2).err


def test_names_stay_text(command):
    names = ["a|b", r"$\nonsense$ \$", "_x_ *y* <b>&amp;"]
    write(**{"$^$": dict(zip(names, ([1, 2], [3, "diverged"], ["waiting"]), strict=True))}).rename("mine.csv")
    printed = command("report mine.csv").out
    assert [row[1] for row in rows(printed)[1:4]] == names
    assert printed == Path("mine-report/report.md").read_text()
    assert {path.name for path in Path("mine-report").iterdir()} == {"report.md", "intervals.png"}


def test_a_diverged_runs_curve_is_below_all_once_it_ends():
    results = read_results(write(E={"a": [1, "diverged", "diverged", "running"]}))
    curves = {results[0]: arrays([10, 20, 30], [1, 2, 3]), results[1]: arrays([10, 20], [5, 6])}
    assert stacked(results, curves)[1].tolist() == [[1, 5, -INF], [2, 6, -INF], [3, -INF, -INF]]


def test_a_report_needs_neither_torch_nor_optuna():
    write(E={"a": ["waiting"]})
    code = "import sys, sb3_ext.tuning as t; t.report('.'); assert not {'torch', 'optuna'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_real_sweep(command, monkeypatch):
    monkeypatch.delenv("OPTUNA_STORAGE", raising=False)
    write_files()
    variants = {"low": None, "high": {"env_kwargs.pay": 2}, "nan": {"env_kwargs.fault": "nan"}}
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
