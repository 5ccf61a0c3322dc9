"""The benchmark measures what its tables say."""

import subprocess
import sys

import pytest

from benchmarks.worker import Worker
from tests.support import ROOT


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark does not run there")
def test_peak_memory_is_not_that_of_the_parent():
    program = "from benchmarks.footprint import peak_megabytes; print(peak_megabytes())"
    # This process has imported torch, and so holds several times as much.
    assert 1 < float(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)) < 100


@pytest.mark.quick
def test_default_threads_are_not_those_of_the_shell(monkeypatch):
    started = {}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: started.update(options))
    Worker(pinned=False)
    assert "OMP_NUM_THREADS" not in started["env"]
