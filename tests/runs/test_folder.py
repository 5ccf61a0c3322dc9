"""A run's folder is never overwritten or shared, can be moved, and is refused if it is damaged."""

import json
import os
import shutil
from pathlib import Path

import pytest

from sb3_ext import Agent, UsageError, runs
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
        ("run.json", lambda content: content.replace(b'"format": 1', b'"format": 3'), "Upgrade sb3-ext"),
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


def test_an_empty_folder_is_taken_on_a_system_that_cannot_rename_onto_it(monkeypatch):
    def rename_as_windows_does(source, target):
        if Path(target).exists():
            raise FileExistsError(17, "File exists")
        os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "rename", rename_as_windows_does)
    Path("run").mkdir()
    assert train(timesteps=32).joinpath("model.zip").exists()


def test_a_record_with_a_missing_or_mistyped_field_is_damaged(command):
    path = train(timesteps=32) / "run.json"
    whole = json.loads(path.read_text())
    records = [{name: whole[name] for name in whole if name != missing} for missing in whole.keys() - {"finished"}]
    records += [whole | {name: value} for name in whole for value in ([1], True, float("inf"))]
    for record in [*records, whole | {"status": "done"}, [], None]:
        path.write_text(json.dumps(record))
        with pytest.raises(UsageError, match=r"run\.json is damaged"):
            Agent.load("run")
    path.write_text('{"format": 1}')
    for line in ("resume", "evaluate", "video", "record", "plot --out a.png", "push {} you/agent --dry-run bundle"):
        line = line.format("run") if "{}" in line else f"{line} run"
        assert "run.json is damaged: status is missing" in command(line, status=2).err
