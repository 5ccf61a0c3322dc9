"""A run's folder is never overwritten or shared, can be moved, and is refused if it is damaged."""

import json
import shutil
from pathlib import Path

import pytest

from sb3_ext import UsageError, runs
from tests.support.processes import Process
from tests.support.runs import PAYING, train


@pytest.mark.quick
@pytest.mark.parametrize("existing", ["run/notes.txt", "run"])
def test_nothing_is_overwritten(existing, tmp_path):
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).write_text("mine")
    with pytest.raises(UsageError, match="run already exists"):
        train()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / existing]


@pytest.mark.quick
def test_an_empty_folder_is_taken_once():
    Path("run").mkdir()
    train()
    with pytest.raises(UsageError, match="already holds a run"):
        train()


def test_runs_started_together_get_a_folder_each():
    line = f"train return-norm-a2c {PAYING} --timesteps 10"
    processes = [Process.command(f"{line} --seed {seed}") for seed in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    seeds = [json.loads(Path(process.out.strip(), "run.json").read_text())["seed"] for process in processes]
    assert (seeds, len(list(Path("runs").iterdir()))) == ([0, 1, 2, 3], 4)
    competing = [Process.command(f"{line} --out contested") for _ in range(3)]
    assert sorted(process.wait() for process in competing) == [0, 2, 2]


def test_a_run_can_be_moved():
    shutil.move(train(normalize=True), "a folder/with $igns")
    assert runs.evaluate("a folder/with $igns", 1).returns == (5,)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("run.json", lambda content: content.replace(b'"format": 1', b'"format": 2'), "Upgrade sb3-ext"),
        ("run.json", lambda content: content[:20], "run.json is damaged"),
        ("config.yml", lambda content: b"", "config.yml is not a run's config"),
        ("config.yml", lambda content: content.replace(b"frame_stack: null", b"frame_stack: 2"), "does not fit"),
        ("config.yml", lambda content: content.replace(b"normalize: null", b"normalize: true"), "normalisation"),
        ("model.zip", lambda content: content[:500], "model.zip is damaged"),
        ("model.zip", lambda content: content[:30_000] + b"????" + content[30_004:], "model.zip is damaged"),
    ],
)
def test_a_damaged_run_is_refused(command, name, change, message):
    path = train() / name
    path.write_bytes(change(path.read_bytes()))
    assert message in command("evaluate run", status=2).err
