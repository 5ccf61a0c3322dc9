"""Scoring a baseline beside a model, the success rate, the logs of evaluations, and the window."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pygame
import pytest
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.logger import KVWriter

from sb3_ext import Agent, DualClipPPO, UsageError, runs
from tests.support.algorithms import Calling
from tests.support.envs import Counter, Restricted
from tests.support.own import SMALL_PPO, Store, Wandering, perfect
from tests.support.runs import column


def train(env=Store, **overrides):
    return runs.train("dual-clip-ppo", env, overrides=SMALL_PPO | overrides, timesteps=32, seed=0, out="run")


@pytest.mark.quick
def test_a_rule_is_scored_on_the_same_episodes_with_a_paired_interval(command):
    score = runs.evaluate(train(normalize_observations=True, normalize_actions=True), 8, baseline=perfect)
    assert score.returns == runs.evaluate("run", 8).returns
    assert score.baseline.returns == tuple(4 * (1000 + info["start"]) + 6 for info in score.final_infos)
    paired = stats.ttest_rel(score.returns, score.baseline.returns).confidence_interval()
    assert score.difference_interval == pytest.approx(tuple(paired))
    assert score.mean_difference == pytest.approx(np.mean(paired))

    line = "evaluate run --episodes 8 --baseline tests.support.own:perfect"
    assert json.loads(command(f"{line} --json").out) == json.loads(json.dumps(score.as_dict()))
    lines = command(line).out.splitlines()
    assert lines[1].startswith(f"Baseline tests.support.own:perfect: {score.baseline.mean_reward:.2f}")
    assert lines[2].endswith(f"95% interval for the difference {paired.low:.2f} to {paired.high:.2f}")


@pytest.mark.parametrize("baseline", ["random", lambda _: 1])
def test_episodes_begin_alike_however_long_the_earlier_ones_were(baseline, caplog):
    model = DualClipPPO("MlpPolicy", Wandering(), seed=0)
    model.policy.action_net.bias.detach()[0] = 9
    score = Agent(model).evaluate(6, baseline=baseline)
    assert score.lengths == (5,) * 6 != score.baseline.lengths
    assert score.final_infos == score.baseline.final_infos
    assert len({info["first"] for info in score.final_infos}) == 6
    assert not caplog.text


class Reading(Counter):
    """Goes on through its data from one episode to the next."""

    def __init__(self):
        super().__init__(spaces.Discrete(2))

    def step(self, action):
        return *super().step(action)[:2], action == 1, self.count % 5 == 0, {}


class Streaming(Reading):
    def __init__(self):
        super().__init__()
        self.stream = (np.float32([number]) for number in range(99))

    def reset(self, **kwargs):
        return next(self.stream), {}

    def step(self, action):
        return next(self.stream), *super().step(action)[1:]


def test_what_an_env_carries_over_is_put_back_or_there_is_a_notice(caplog):
    model = DualClipPPO("MlpPolicy", Reading(), seed=0)
    model.policy.action_net.bias.detach()[0] = 9
    assert Agent(model).evaluate(3, baseline=lambda _, action_masks: 1).baseline.returns == (1, 6, 11)
    assert not caplog.text
    Agent(model, env=Streaming).evaluate(3, baseline=lambda _: 1)
    assert "2 of the baseline's 3 episodes began otherwise" in caplog.text


@pytest.mark.parametrize("space", [spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)])
def test_random_actions_obey_masks(space):
    def make():
        return Restricted(action_space=space)  # It fails on an illegal action.

    agent = Agent(DualClipPPO("MlpPolicy", make(), use_action_masks=True), env=make)
    assert agent.evaluate(5, baseline="random") == agent.evaluate(5, baseline="random")


def test_a_rule_may_take_masks_and_its_actions_are_checked():
    agent = Agent(DualClipPPO("MlpPolicy", Restricted(), use_action_masks=True), env=Restricted)
    assert agent.evaluate(2, baseline=lambda _, action_masks: action_masks.argmax()).baseline.episodes == 2
    for action in (None, 4, 0.5, [1, 2]):
        with pytest.raises(UsageError, match=r"must return an action in Discrete\(4\)"):
            agent.evaluate(1, baseline=lambda _, action=action: action)
    with pytest.raises(UsageError, match="'random', or your own rule as module:function"):
        agent.evaluate(baseline="randon")
    assert runs.evaluate(train(), 1, baseline=lambda _: 9e9) == runs.evaluate("run", 1, baseline=lambda _: [2000])


class Judging(gym.Wrapper):
    def step(self, action):
        *step, info = self.env.step(action)
        return *step, info | {"is_success": np.array([info["start"] < 4])}


@pytest.mark.quick
def test_the_success_rate_comes_from_the_env_or_its_wrappers(command):
    score = runs.evaluate(train(), 20)
    starts = np.array([info["start"] for info in score.final_infos])
    assert 0 < score.success_rate == np.mean(starts % 2 == 0) < 1
    assert f"success rate {score.success_rate:.0%}" in command("evaluate run").out
    assert runs.evaluate("run", 20, overrides={"env_wrapper": Judging}).success_rate == np.mean(starts < 4)
    assert "success_rate" not in Agent(DualClipPPO("MlpPolicy", "CartPole-v1")).evaluate(1).as_dict()


class Tracking(Calling, KVWriter):
    """Adds an output to the logger, as experiment trackers do."""

    def _on_training_start(self):
        Tracking.rows = []
        self.logger.output_formats.append(self)

    def write(self, values, excluded, step=0):
        self.rows.append((step, dict(values)))

    def close(self):
        pass


@pytest.mark.quick
def test_every_output_of_the_logger_has_the_evaluations(capsys):
    train(eval_freq=16, verbose=1, callback=Tracking)
    for name in ("eval/mean_reward", "eval/success_rate"):
        expected = column("run/evaluations.csv", name)
        assert [(step, row[name]) for step, row in Tracking.rows if name in row] == [
            *zip((16, 32), expected, strict=True)
        ]
        assert column("run/progress.csv", name) == expected
    assert "success_rate" in capsys.readouterr().err
    assert all("rollout/ep_rew_mean" in row for _, row in Tracking.rows if "train/loss" in row)
    assert len(column("run/progress.csv", "train/loss")) == 2


def test_enjoy_shows_each_frame_until_the_window_is_closed(command, monkeypatch):
    train()
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    assert "sb3-ext video RUN" in command("enjoy run", status=2).err

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []
    monkeypatch.setattr(pygame.display, "flip", lambda: shown.append(pygame.display.get_surface().get_at((0, 0))[0]))
    assert command("enjoy run --episodes 2").out == command("evaluate run --episodes 2").out
    assert shown == [0, 10, 20, 30, 40] * 2
    monkeypatch.setattr(pygame.display, "flip", lambda: pygame.event.post(pygame.event.Event(pygame.QUIT)))
    assert runs.enjoy("run", 10**6) is None


def test_enjoy_lets_an_env_draw_by_itself(monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    agent = Agent.load(train())
    monkeypatch.setattr(Store, "metadata", {"render_modes": []})
    with pytest.raises(UsageError, match="Give it the render mode 'rgb_array' or 'human'"):
        runs.enjoy(agent)
    monkeypatch.setattr(Store, "metadata", {"render_modes": ["human"]})
    monkeypatch.setattr(Store, "render", lambda env: Path(f"{env.render_mode}-{env.steps}").touch())
    runs.enjoy(agent, 1)
    assert len(list(Path().glob("human-*"))) == 5
