"""Plotting the learning curves of runs."""

from pathlib import Path

import pytest

from sb3_ext import UsageError, runs
from sb3_ext.runs.plots import draw, experiments_of, find_runs
from sb3_ext.runs.tables import Table
from tests.support.runs import train


def train_with_curve(out, seed, values, **overrides):
    table = Table(train(out=out, seed=seed, timesteps=32, eval_freq=0, **overrides) / "progress.csv", 0)
    for steps, value in values.items():
        table.add(steps, {"rollout/ep_rew_mean": value})
    table.close()


@pytest.mark.quick
def test_a_plot_groups_seeds_and_tells_experiments_apart(command):
    train_with_curve("all/a", 0, {10: 0, 30: 20, 50: 99})
    train_with_curve("all/b", 1, {20: 2, 30: 4})
    train_with_curve("all/deep/c", 0, {10: 1, 20: 1}, gamma=0.5)
    train("CartPole-v1", "other")
    paying, cart_pole = draw(experiments_of(find_runs(["all", "other", "all/a"])), "rollout/ep_rew_mean").axes
    assert (paying.get_title(), cart_pole.get_title()) == ("Paying-v0", "CartPole-v1")
    curves = {line.get_label(): line.get_xydata().tolist() for line in paying.lines}
    assert curves == {
        "dual-clip-ppo, gamma=0.99 (2 runs)": [[20, 6], [30, 12]],
        "dual-clip-ppo, gamma=0.5": [[10, 1], [20, 1]],
    }
    (band,) = paying.collections
    assert {tuple(point) for point in band.get_paths()[0].vertices} == {(20, 2), (20, 10), (30, 4), (30, 20)}

    assert command("plot all other --out new/curves.png").out == f"{Path('new/curves.png')}\n"
    assert Path("new/curves.png").read_bytes().startswith(b"\x89PNG")
    assert "It is left out" in command("plot all other --out evaluations.svg --metric eval/mean_reward").err
    with pytest.raises(UsageError, match="Did you mean 'train/loss'"):
        runs.plot("other", "loss.png", metric="train/los")
