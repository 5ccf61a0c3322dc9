"""Acting, scoring, filming and plotting."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_ext import Agent, UsageError, runs
from sb3_ext.runs.plots import draw, experiments_of, find_runs
from sb3_ext.runs.tables import Table
from tests.support.runs import PAYING, PPO, frames_of, train

SMALL_CNN = {"policy_kwargs.features_extractor_kwargs.features_dim": 8}


@pytest.mark.parametrize(
    ("algo", "env", "overrides"),
    [
        ("dual-clip-ppo", "Pendulum-v1", {"normalize": True}),
        ("dual-clip-ppo", "Pendulum-v1", {"normalize": True, "frame_stack": 3}),
        ("dual-clip-ppo", "Pendulum-v1", {"vec_env_wrapper": "stable_baselines3.common.vec_env.VecNormalize"}),
        ("dual-clip-ppo", "tests.support.registered:Pictures-v0", {"frame_stack": 2, **SMALL_CNN}),
        ("recurrent-ppo", "Pendulum-v1", {"normalize": True, "policy_kwargs.lstm_hidden_size": 4}),
    ],
)
def test_predict_on_raw_observations_plays_the_episodes_that_evaluate_does(algo, env, overrides):
    options = {name: value for name, value in PPO.items() if name != "normalize_returns"}
    if algo == "dual-clip-ppo":
        options["normalize_returns"] = False  # VecNormalize scales the rewards here.
    options |= {"env_kwargs.max_episode_steps": 12, "eval_freq": 0, **overrides}
    agent = Agent.load(runs.train(algo, env, overrides=options, timesteps=32, seed=0))
    own_env, returns, state = agent.make_env(), [], None
    for episode in range(3):
        (observation, _), first, over = own_env.reset(seed=None if episode else 5), True, False
        returns.append(0.0)
        while not over:
            action, state = agent.predict(observation, state, episode_start=first)
            observation, reward, terminated, truncated, _ = own_env.step(action)
            returns[-1], first, over = returns[-1] + float(reward), False, terminated or truncated
    assert tuple(returns) == agent.evaluate(3, seed=5).returns


def test_an_agent_serves_sb3s_own_evaluation_and_notices_a_forgotten_state():
    agent = Agent.load(train(normalize=True, frame_stack=2))
    assert evaluate_policy(agent, agent.make_env(), 2) == (5, 0)
    agent.predict(np.zeros(2))
    with pytest.warns(UserWarning, match="Pass back the state"):
        agent.predict(np.zeros(2))


def test_an_agent_trains_further_on_its_own_statistics():
    agent = Agent.load(train(normalize=True))
    agent.model.set_env(agent.make_vec_env(training=True))
    agent.model.learn(32, reset_num_timesteps=False)
    assert agent.model.num_timesteps == 160
    assert agent.make_vec_env().obs_rms.count == pytest.approx(162, abs=0.01)


def test_the_score_is_the_envs_own_whatever_the_wrappers_do():
    wrappers = [
        {"tests.support.registered.Scaled": {"by": 100}},
        {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 3}},
    ]
    train(env_wrapper=wrappers, normalize=True, env_kwargs={"reward": 2})
    assert runs.evaluate("run", 4) == runs.Score((6, 6, 6, 6), (3, 3, 3, 3), 0)
    assert runs.evaluate("run", 4, best=True).mean_reward == 6


def test_an_atari_episode_is_a_whole_game():
    wrapper = "stable_baselines3.common.atari_wrappers.AtariWrapper"
    train("BreakoutNoFrameskip-v4", timesteps=32, env_wrapper=wrapper, eval_freq=0, **SMALL_CNN)
    # Five lives, of which none is over in less than a hundred frames.
    assert runs.evaluate("run", 1, deterministic=False).lengths[0] > 450


def test_an_endless_episode_is_cut_and_said_to_be(caplog):
    train(env_kwargs={"length": -1}, eval_max_steps=7)
    assert runs.evaluate("run", 2) == runs.Score((7, 7), (7, 7), 2)
    assert "2 of 2 episodes had not ended at eval_max_steps=7" in caplog.text


def test_a_score_repeats_with_its_seed_and_has_students_interval():
    agent = Agent.load(train("CartPole-v1"))
    score = agent.evaluate(6, seed=1, deterministic=False)
    assert score == agent.evaluate(6, seed=1, deterministic=False) != agent.evaluate(6, seed=2, deterministic=False)
    assert (score.mean_reward, score.std_reward) == pytest.approx((np.mean(score.returns), np.std(score.returns)))
    assert score.confidence_interval == pytest.approx(stats.ttest_1samp(score.returns, 0).confidence_interval())
    assert agent.evaluate(1).confidence_interval is None


@pytest.mark.parametrize(("name", "codec"), [("film.mp4", "h264"), ("-a: b.GIF", "gif")])
def test_a_video_shows_the_env_of_training(command, tmp_path, name, codec):
    train(env_kwargs={"reward": 7})
    assert command(f"video run --episodes 2 '--out={name}'").out == f"{name}\n"
    about, frames = frames_of(tmp_path / name)
    assert (about["codec"].rstrip(","), about["fps"], len(frames)) == (codec, 10, 12)
    assert frames[-1][10, 10] == pytest.approx([140] * 3, abs=4)


def test_a_video_of_gymnasiums_env_needs_no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    train("CartPole-v1", env_kwargs={"max_episode_steps": 6}, eval_freq=0)
    program = "from sb3_ext.runs import record_video; record_video('run')"
    subprocess.run([sys.executable, "-c", program], check=True)
    about, frames = frames_of("run/replay.mp4")
    assert (about["size"], len(frames)) == ((600, 400), 7)
    assert frames[0].std() > 0


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        (PAYING, "film.avi", "must end in .mp4 or .gif"),
        ("tests.support.registered:Pictures-v0", "film.mp4", "rgb_array"),
    ],
)
def test_a_video_that_cannot_be_made_leaves_no_file(command, tmp_path, env, name, message):
    train(env, timesteps=32, eval_freq=0, policy="MlpPolicy")
    assert message in command(f"video run --out {name}", status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_without_ffmpeg_there_is_an_error_and_no_success(command, monkeypatch):
    train()
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "no-such-ffmpeg")
    assert "ffmpeg cannot be run" in command("video run", status=2).err
    assert not list(Path("run").glob("*mp4*"))


def with_curve(out, seed, values, **overrides):
    table = Table(train(out=out, seed=seed, timesteps=32, eval_freq=0, **overrides) / "progress.csv", 0)
    for steps, value in values.items():
        table.add(steps, {"rollout/ep_rew_mean": value})
    table.close()


def test_a_plot_groups_seeds_and_tells_experiments_apart(command):
    with_curve("all/a", 0, {10: 0, 30: 20, 50: 99})
    with_curve("all/b", 1, {20: 2, 30: 4})
    with_curve("all/deep/c", 0, {10: 1, 20: 1}, gamma=0.5)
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
