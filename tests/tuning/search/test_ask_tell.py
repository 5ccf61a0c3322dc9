"""Running trials that ``optuna ask`` has started."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution

import sb3_ext.tuning
from sb3_ext import UsageError
from sb3_ext.tuning.search.ask_tell import parse_asked
from tests.support import ROOT
from tests.support.studies import ENV, NAME, REWARD_SPACE, STORAGE, TUNE, enqueue, load, states, trials

TRIAL = f"trial return-norm-a2c {ENV} --config config.yml --episodes 2 --storage {STORAGE} --study-name {NAME}"


@pytest.fixture
def piped(monkeypatch, command):
    def run(text, line=TRIAL, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return command(line, status)

    return run


def ask(space=REWARD_SPACE):
    trial = load().ask(space)
    return json.dumps({"number": trial.number, "params": trial.params})


def test_trial_reports_tells_and_honours_pruning_on_a_study_that_tune_shares(piped, command):
    enqueue(0.9)
    assert json.loads(piped(ask()).out) == {"number": 0, "state": "COMPLETE", "value": 0.9}
    assert trials()[0].intermediate_values == dict.fromkeys([10, 20, 30, 40], 0.9)
    command(f"{TUNE} --trials 5 --seed {load().user_attrs['sb3-ext']['seed']}")
    enqueue(0.0)
    assert json.loads(piped(asked := ask()).out) == {"number": 5, "state": "PRUNED", "value": 0.0}
    assert "Trial 5 is PRUNED, not RUNNING" in piped(asked, status=2).err


@pytest.mark.quick
def test_a_pin_wins_over_an_asked_value(piped):
    enqueue(0.9)
    printed = piped(ask(REWARD_SPACE | {"gamma": FloatDistribution(0.5, 1)}), f"{TRIAL} --set env_kwargs.reward=3")
    assert json.loads(printed.out)["value"] == 3
    assert "Pinned, so not taken from the trial: env_kwargs.reward" in printed.err
    assert list(sb3_ext.tuning.best_trial().params) == ["gamma"]


def test_trial_refuses_before_training_and_leaves_nothing_running(piped):
    enqueue()
    for text, message in {
        "": "The input is empty",
        '{"number": 0, "params": ': "is not what `optuna ask` prints",
        '{"number": true}': "is not what `optuna ask` prints",
        '{"number": -1}': "has no trial -1",
    }.items():
        assert message in piped(text, status=2).err
    asked = ask({"gamma": FloatDistribution(0.5, 2)})
    assert "has other parameters" in piped('{"number": 0, "params": {}}', status=2).err
    assert "The asked search space: gamma must be" in piped(asked, status=2).err
    assert "has no parameters" in piped(ask({}), status=2).err
    assert states() == ["FAIL"] * 2
    assert not Path("runs").exists()
    assert "a bug in the env" in piped(ask(), f"{TRIAL} --set env_kwargs.fault=bug", status=1).err


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_a_trial_that_cannot_be_built_fails_and_is_not_asked_again(piped):
    enqueue().enqueue_trial({"gamma": 1.5})
    assert "gamma" in piped(ask({"gamma": FloatDistribution(0.5, 1)}), status=2).err
    Path("bug.py").write_text("import gymnasium\nclass Buggy(gymnasium.Wrapper):\n def __init__(self, env): 1 / 0")
    with pytest.raises(ZeroDivisionError):
        piped(ask(), f"{TRIAL} --set env_wrapper=bug.Buggy")
    assert states() == ["FAIL"] * 2
    assert "bug.py" in trials()[1].user_attrs["traceback"]


def test_a_trial_that_was_asked_for_and_dropped_uses_no_budget(command):
    enqueue().ask(REWARD_SPACE)
    command(f"{TUNE} --trials 1")
    assert states() == ["RUNNING", "COMPLETE"]


def test_an_asked_value_may_be_infinite():
    assert parse_asked('{"number": 0, "params": {"max_grad_norm": Infinity}}') == (0, {"max_grad_norm": float("inf")})


@given(st.binary() | st.text('{}[]":, 01-numberpas', max_size=30))
def test_any_input_is_a_trial_or_a_clear_refusal(text):
    try:
        assert type(parse_asked(text)[0]) is int
    except UsageError as error:
        assert "optuna ask" in str(error)  # noqa: PT017


@pytest.mark.skipif(sys.platform == "win32", reason="it needs bash")
def test_the_manuals_commands_for_optunas_cli_run_as_written():
    manual = re.search(r'```bash\n(S=".*?)```', (ROOT / "docs/tuning.md").read_text(), re.DOTALL)[1]
    example = (ROOT / "examples/optuna_cli.sh").read_text()
    assert all(line in example for line in manual.splitlines())
    subprocess.run(["bash", "-n", ROOT / "examples/optuna_cli.sh"], check=True)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    storage, create, *rest = manual.splitlines()

    def shell(*lines):
        program = ["bash", "-eo", "pipefail", "-c", "\n".join(lines)]
        return subprocess.check_output(program, env=environment, text=True)

    shell(storage, create)
    # `ask` takes these from the queue and samples the others, so that the trial's 100,000 steps are cheap ones.
    cheap = {"n_steps": 512, "batch_size": 512, "n_epochs": 3, "policy_kwargs.net_arch": "[64, 64]"}
    load("demo").enqueue_trial(cheap | {"learning_rate": 1e-5})
    printed = shell(storage, *rest)
    (trial,) = trials("demo")
    assert trial.params.keys() == sb3_ext.tuning.search_space("dual-clip-ppo").keys()
    assert str(trial.value) in printed.splitlines()[-2]
