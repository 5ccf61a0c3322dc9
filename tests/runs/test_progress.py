"""Training's progress is a bar on a terminal, and plain lines elsewhere."""

import os
import pty
from pathlib import Path
from types import SimpleNamespace

import pytest

from sb3_ext.runs import progress
from tests.support.processes import Process, run_command
from tests.support.runs import SHORT_RUN


def _train_on_a_terminal():
    reader, terminal = pty.openpty()
    os.dup2(terminal, 2)
    try:
        run_command(*f"train {SHORT_RUN} --out run".split())
    finally:
        Path("shown").write_bytes(os.read(reader, 1 << 16))


def test_a_terminal_gets_a_bar():
    process = Process(_train_on_a_terminal, environment={"TERM": "xterm", "COLUMNS": "100"})
    assert (process.wait(), process.out) == (0, "run\n")
    assert all(part in Path("shown").read_text() for part in ("━", "100%", "steps/s", "recent return 5.0"))


@pytest.mark.quick
def test_progress_tells_speed_and_time_left_since_the_resume(monkeypatch, capsys):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0.0, 10.0]).__next__))
    model = SimpleNamespace(num_timesteps=3000, ep_info_buffer=[{"r": 1}, {"r": 2}])
    with progress.showing_progress(model, 1000, 15000):
        pass
    assert capsys.readouterr().err == "3,000 of 15,000 steps, 200 steps/s, 0:01:00 left, recent return 1.5\n"


def test_a_run_without_end_has_no_time_left(capsys):
    with progress.showing_progress(SimpleNamespace(num_timesteps=1, ep_info_buffer=None), 0, 10**30):
        pass
    assert capsys.readouterr().err.endswith("steps/s\n")
