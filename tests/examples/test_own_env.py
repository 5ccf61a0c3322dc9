"""The path from the user's env to a deployed policy, as examples/own_env has it, but with fewer steps."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_ext import runs
from tests.support import ROOT

CHEAPER = {"tune": "--trials 2 --workers 1 --timesteps 200 --episodes 1", "train": "--timesteps 200"}


@pytest.fixture(autouse=True)
def _in_a_copy(monkeypatch):
    shutil.copytree(ROOT / "examples/own_env", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(".")
    yield
    sys.modules.pop("plant", None)


def python(*words):
    return subprocess.check_output([sys.executable, *words], text=True)


def test_the_commands_and_then_the_script_each_lead_to_a_file_that_earns_what_the_agent_does(command):
    lines = re.findall(r"^sb3-ext (.*)", (ROOT / "examples/own_env/commands.sh").read_text(), re.MULTILINE)
    assert [line.split()[0] for line in lines] == ["tune", "train", "train", "evaluate", "export"]
    for line in lines:
        command(f"{line} {CHEAPER.get(line.split()[0], '')}")
    assert float(python("act.py", "agent.onnx")) == pytest.approx(runs.evaluate("more", 1).mean_reward, abs=0.01)

    more = re.search(r"(.*) earns .* and the rule", python("script.py", "2", "200"))[1]
    assert "  eval_env_kwargs:\n    prices:" in Path(more, "config.yml").read_text()
    on_default_prices = runs.evaluate(more, 1, env_kwargs={"prices": None})
    assert float(python("act.py", "agent.onnx")) == pytest.approx(on_default_prices.mean_reward, abs=0.01)
