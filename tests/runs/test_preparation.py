"""An env that would fail in mid-run is found out first."""

from pathlib import Path

import pytest

from sb3_ext import Agent
from tests.support.varied_envs import EXCLUSIVE, OUTDATED, Exclusive

TRAIN = f"train return-norm-a2c {EXCLUSIVE} --timesteps 20 --seed 0 --out run"


@pytest.mark.quick
@pytest.mark.parametrize("moment", ["construction", "reset"])
def test_an_env_with_one_copy_is_refused_unless_nothing_is_evaluated(command, moment):
    line = f"{TRAIN} --set env_kwargs.connects_at={moment} --set normalize.norm_reward=false"
    printed = command(line, status=2)
    assert "the port is taken" in printed.err
    assert "eval_freq=0" in printed.err
    assert (list(Path().iterdir()), Exclusive.holder) == ([], None)
    command(f"{line} --set eval_freq=0")
    assert "Mean reward 5.00" in command("evaluate run --episodes 1").out
    command("record run --episodes 1")
    agent = Agent.load("run")
    with agent.make_env() as env:
        assert env.action_space.contains(agent.predict(env.reset()[0])[0])


@pytest.mark.parametrize("moment", ["construction", "reset"])
def test_several_copies_of_such_an_env_are_refused_and_closed(command, moment):
    assert "Set n_envs=1" in command(f"{TRAIN} --set n_envs=2 --set env_kwargs.connects_at={moment}", status=2).err
    assert (list(Path().iterdir()), Exclusive.holder) == ([], None)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("algo", ["dual-clip-ppo", "double-dqn", "ppo"])
@pytest.mark.parametrize("fault", ["four values", "array"])
def test_a_step_that_breaks_gymnasiums_interface_is_one_message(command, algo, fault):
    printed = command(f"train {algo} {OUTDATED} --set 'env_kwargs.fault={fault}' --timesteps 8 --out run", status=2)
    assert printed.err.splitlines()[-1].startswith("Error: ")
    assert not Path("run").exists()
