"""Run folders: what they hold, and that nothing in them is lost or mixed up."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_ext import Agent, DualClipPPO, UsageError, runs
from sb3_ext.loops.env_step import FastDummyVecEnv
from sb3_ext.runs.tables import Table, read_rows
from tests.support.algorithms import assert_identical, weights
from tests.support.processes import Process
from tests.support.runs import PAYING, train


def column(path, name):
    return [float(row[name]) for row in read_rows(Path(path)) if row[name]]


def test_a_finished_run_holds_its_record_its_logs_and_two_models():
    folder = train(seed=7, eval_freq=50, tensorboard=True, checkpoint_interval=0)
    names = {"run.json", "config.yml", "model.zip", "best_model.zip", "progress.csv", "evaluations.csv", "tensorboard"}
    assert {path.name for path in folder.iterdir()} - {".lock"} == names
    record = json.loads(Path("run/run.json").read_text())
    assert [record[key] for key in ("format", "status", "seed", "timesteps")] == [1, "finished", 7, 128]
    assert record["versions"]["numpy"] == np.__version__
    assert column("run/evaluations.csv", "timesteps") == [64, 128]
    assert column("run/progress.csv", "rollout/ep_rew_mean")[:4] == [5] * 4
    assert column("run/progress.csv", "train/n_updates") == [1, 2, 3, 4]
    events = EventAccumulator("run/tensorboard").Reload()
    assert [(event.step, event.value) for event in events.Scalars("eval/mean_reward")] == [(64, 5), (128, 5)]
    assert "train/loss" in events.Tags()["scalars"]


@pytest.mark.parametrize("algo", ["dual-clip-ppo", "rainbow"])
def test_evaluations_and_checkpoints_leave_the_weights_of_a_bare_learn(algo, backend):
    options = {"n_steps": 32, "batch_size": 16} if algo == "dual-clip-ppo" else {"learning_starts": 20, "batch_size": 8}
    options |= {"backend": backend}
    Path("defaults.yml").write_text("default:")
    extras = {"eval_freq": 30, "eval_episodes": 1, "checkpoint_interval": 0.02}
    runs.train(algo, "CartPole-v1", config="defaults.yml", overrides=options | extras, timesteps=128, seed=1, out="run")
    trained = Agent.load("run").model
    bare = type(trained)("MlpPolicy", "CartPole-v1", seed=1, **options).learn(128)
    assert_identical(weights(trained), weights(bare))


def test_a_runs_config_repeats_it(command):
    train("CartPole-v1", seed=None, normalize=True, frame_stack=2, policy_kwargs="dict(activation_fn=nn.ReLU)")
    command("train dual-clip-ppo CartPole-v1 --config run/config.yml --out again")
    assert Path("again/config.yml").read_text() == Path("run/config.yml").read_text()
    assert_identical(*(weights(DualClipPPO.load(f"{run}/model.zip")) for run in ("run", "again")))
    assert "No mistakes" in command("check run/config.yml").out
    assert "written for CartPole-v1" in command("train dual-clip-ppo Acrobot-v1 --config run/config.yml", status=2).err


def test_the_best_model_has_its_own_statistics():
    from sb3_ext.runs import eval_callback

    scores = iter([1.0, 9.0, 2.0, 3.0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(eval_callback, "play", lambda *_: runs.Score((next(scores),), (1,), 0))
        train(normalize=True, eval_freq=32)
    for best, steps in ((True, 64), (False, 128)):
        agent = Agent.load("run", best=best)
        assert agent.model.num_timesteps == steps
        normalizer = agent.make_vec_env()
        assert isinstance(normalizer, VecNormalize)
        assert normalizer.obs_rms.count == pytest.approx(steps + 1, abs=0.01)
        assert normalizer.obs_rms.mean == pytest.approx([50, 50], abs=5)


@pytest.mark.parametrize("existing", ["run/notes.txt", "run"])
def test_nothing_is_overwritten(existing, tmp_path):
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).write_text("mine")
    with pytest.raises(UsageError, match="run already exists"):
        train()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / existing]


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
    rivals = [Process.command(f"{line} --out contested") for _ in range(3)]
    assert sorted(process.wait() for process in rivals) == [0, 2, 2]


def test_a_run_can_be_moved():
    shutil.move(train(normalize=True), "a folder/with $igns")
    assert runs.evaluate("a folder/with $igns", 1).returns == (5,)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("run.json", lambda content: content.replace(b'"format": 1', b'"format": 2'), "Upgrade sb3-ext"),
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


def test_without_evaluations_there_is_no_best_model(command):
    train(eval_freq=0)
    assert "eval_freq: 0" in command("evaluate run --best", status=2).err


def test_a_table_takes_new_columns_and_is_wound_back_past_a_torn_line():
    table = Table(path := Path("table.csv"), 0)
    table.add(1, {"a": 0.1})
    table.add(2, {"b": 'text, "quoted"\nand long'})
    table.add(3, {"a": 3})
    table.close()
    path.write_bytes(path.read_bytes() + b"2,0.")
    Table(path, 2).close()
    assert read_rows(path) == [
        {"timesteps": "1", "a": "0.1", "b": ""},
        {"timesteps": "2", "a": "", "b": 'text, "quoted"\nand long'},
    ]


def test_a_failed_last_evaluation_keeps_the_trained_model():
    with pytest.raises(ValueError, match="own bug"):
        train(timesteps=32, eval_episodes=10, env_kwargs={"fails_at": 40})
    assert Agent.load("run").model.num_timesteps == 32


@pytest.mark.parametrize("algo", ["dqn", "double-dqn"])
def test_a_run_with_hindsight_replay_opens(algo):
    overrides = {"replay_buffer_class": "HerReplayBuffer", "n_envs": 2, "buffer_size": 100}
    runs.train(algo, "tests.support.registered:Goals-v0", overrides=overrides, timesteps=16, seed=0, out="run")
    score = runs.evaluate("run", 5, seed=2_000_000)
    assert [score.mean_reward] == column("run/evaluations.csv", "eval/mean_reward")


def test_a_signal_saves_before_an_evaluation_that_is_due(monkeypatch):
    import signal

    from sb3_ext.resuming.session import Session
    from sb3_ext.runs.eval_callback import Judge

    def evaluate(_):
        assert list(Path("run/checkpoints").iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr(Session, "_on_rollout_end", lambda _: signal.raise_signal(signal.SIGTERM))
    monkeypatch.setattr(Judge, "_evaluate", evaluate)
    with pytest.raises(KeyboardInterrupt):
        train("CartPole-v1", eval_freq=1, checkpoint_interval=None)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "Pendulum-v1", None])
def test_the_builders_envs_step_as_sb3s_do(name):
    def make():
        return gymnasium.make(name, max_episode_steps=3) if name else BitFlippingEnv(3, max_steps=3)

    ours, theirs = envs = [cls([make] * 2) for cls in (FastDummyVecEnv, DummyVecEnv)]
    for env in envs:
        env.seed(0)
        env.reset()
    ours.action_space.seed(0)
    for _ in range(12):
        actions = np.array([ours.action_space.sample() for _ in range(2)])
        assert data_equivalence(ours.step(actions), theirs.step(actions), exact=True)
