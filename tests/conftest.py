import logging
import shlex
import signal
import sys
import warnings

import hypothesis
import numpy as np
import pytest
import torch

from sb3_ext.cli import main

pytest_plugins = ["tests.support.hub_plugin"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)
# A shell starts a background job with Ctrl-C ignored, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _seeded_and_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path / "logs"))
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(params=["torch", "fused"])
def backend(request):
    return request.param


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command line in this process, checks its exit status, and returns what it printed."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    # Pytest's handlers would keep notices from stderr, where they go when a program has set up no logging.
    monkeypatch.setattr(logging.getLogger("sb3_ext"), "handlers", [logging.lastResort])

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["sb3-ext", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run
