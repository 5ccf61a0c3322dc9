"""Reading ``results.csv``."""

from pathlib import Path

import pytest

from sb3_ext import UsageError
from sb3_ext.tuning import report
from sb3_ext.tuning.reports.results_csv import read_results
from sb3_ext.tuning.sweeps.folder_format import COLUMNS
from tests.support.studies import write_results

pytestmark = pytest.mark.quick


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
    expected = read_results(path := write_results(E={"a": [-1.5, "diverged"], "b": [2e-7]}))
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
    path = write_results(E={"a": [1, 2.5]})
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(UsageError, match=f"results.csv, {message}"):
        report(path)
    assert not Path("report").exists()
