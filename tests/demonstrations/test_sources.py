"""Demonstrations are read alike from files, replay buffers, Minari and recorded runs."""

import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN

from sb3_ext import UsageError, runs
from sb3_ext.demonstrations import sources
from sb3_ext.demonstrations.checking import as_buffer
from tests.support.algorithms import HUBER_SAC, RECURRENT_SAC, played
from tests.support.demonstrations import SHIFTED, columns
from tests.support.envs import MIXED, TORQUE, VECTOR, Counter, Noise, Restricted, several


def assert_same_steps(source, arrays, space=VECTOR):
    np.testing.assert_equal(*(columns(as_buffer(each, space, SHIFTED, False)) for each in (source, arrays)))


@pytest.mark.parametrize("space", [VECTOR, MIXED], ids=["flat", "dict"])
def test_a_file_a_replay_buffer_and_minari_give_the_same_steps(space, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    arrays = played(Noise(space, SHIFTED))
    np.savez_compressed("mine", **arrays, infos=np.array([{}] * 24))
    for path in ("mine", "mine.npz", Path("mine.npz")):
        assert_same_steps(path, arrays, space)
    buffer = as_buffer(arrays, space, SHIFTED, False)
    assert_same_steps(buffer, arrays, space)

    def episode(rows):
        def along(obs, next_obs):
            return np.concatenate([obs[rows, 0], next_obs[rows[-1:], 0]])

        obs, next_obs = buffer.observations, buffer.next_observations
        if isinstance(obs, dict):
            shaped = {key: along(obs[key], next_obs[key]).reshape(-1, *space[key].shape) for key in obs}
        fields = {name: arrays[name][rows] for name in ("actions", "rewards", "terminations", "truncations")}
        return EpisodeBuffer(observations=shaped if isinstance(obs, dict) else along(obs, next_obs), **fields)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    episodes = [episode(rows) for rows in np.split(np.arange(24), np.flatnonzero(buffer.dones[:-1]) + 1)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It asks for an author, an env and more.
        dataset = minari.create_dataset_from_buffers("mine-v0", episodes, action_space=SHIFTED, observation_space=space)
    assert_same_steps(dataset, arrays, space)
    assert_same_steps("minari:mine-v0", arrays, space)
    with pytest.raises(UsageError, match="minari download other-v0"):
        as_buffer("minari:other-v0", space, SHIFTED, False)
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(UsageError, match=r"sb3-ext\[minari\]"):
        as_buffer("minari:mine-v0", space, SHIFTED, False)


@pytest.mark.quick
@pytest.mark.parametrize("compact", [False, True])
def test_a_wrapped_buffer_of_several_envs_is_read_in_order(compact):
    options = {"optimize_memory_usage": compact, "replay_buffer_kwargs": {"handle_timeout_termination": not compact}}
    env = several(lambda: Counter(spaces.Discrete(2)), 2)
    stock = DQN("MlpPolicy", env, buffer_size=10, learning_starts=99, train_freq=1, **options).learn(16).replay_buffer
    buffer = as_buffer(stock, env.observation_space, env.action_space, False)
    assert buffer.observations.ravel().tolist() == [3, 4, 5, 6, 7][compact:] * 2
    assert buffer.timeouts.ravel().tolist() == [0, 0, 0, 0, 1][compact:] * 2


@pytest.mark.quick
@pytest.mark.parametrize("subject", [HUBER_SAC, RECURRENT_SAC], ids=str)
def test_a_buffer_of_continuous_actions_is_read_in_the_envs_units(subject):
    model = subject.make(several(lambda: Noise(MIXED), 2), buffer_size=40, learning_starts=99).learn(60)
    arrays, envs = sources.read(model.replay_buffer), model.env.envs
    np.testing.assert_allclose(arrays["actions"], [*envs[0].actions[10:], *envs[1].actions[10:]], atol=1e-6)
    goes_on = ~(arrays["terminations"] | arrays["truncations"])[:-1]
    follows = (arrays["next_observations/position"][:-1] == arrays["observations/position"][1:]).all(axis=1)
    assert np.array_equal(follows, goes_on)
    assert as_buffer(model.replay_buffer, MIXED, TORQUE, False).size() == 40


def test_minari_gives_continuous_actions(monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    arrays = played(Noise(ending=0), 7)
    fields = {name: arrays[name] for name in ("actions", "rewards", "terminations", "truncations")}
    episode = EpisodeBuffer(
        observations=np.vstack([arrays["observations"], arrays["next_observations"][-1:]]), **fields
    )
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It asks for an author, an env and more.
        minari.create_dataset_from_buffers("mine-v0", [episode], action_space=TORQUE, observation_space=VECTOR)
    np.testing.assert_equal(*(columns(as_buffer(each, VECTOR, TORQUE, False)) for each in ("minari:mine-v0", arrays)))


def swing(observation):
    return 5 * np.sign(observation[2])


@pytest.mark.quick
def test_a_function_is_recorded_in_any_kind_of_env(command):
    short = {"max_episode_steps": 5}
    paths = [
        runs.record_demonstrations(swing, "id", 2, env="Pendulum-v1", env_kwargs=short),
        runs.record_demonstrations(swing, "factory", 2, env=lambda: gym.make("Pendulum-v1", **short)),
        runs.record_demonstrations(swing, "env", 2, env=gym.make("Pendulum-v1", **short)),
        command(f"record {__name__}:swing --env Pendulum-v1 --episodes 2 --set env_kwargs.max_episode_steps=5").out,
    ]
    first, *others = (sources.read(str(path).strip()) for path in paths)
    assert first["truncations"].tolist() == [0, 0, 0, 0, 1] * 2
    assert np.array_equal(first["actions"][:, 0], 2 * np.sign(first["observations"][:, 2]))  # They are clipped.
    np.testing.assert_equal(others, [first] * 3)
    assert HUBER_SAC.make("Pendulum-v1", demonstrations="demonstrations.npz").learn(12)._n_updates == 2


@pytest.mark.parametrize("env", ["Taxi-v4", Restricted], ids=["info", "method"])
def test_a_function_gets_the_masks_and_the_starts_that_it_names(env):
    starts = []

    def last_legal(observation, episode_start, action_masks):
        starts.append(episode_start)
        return np.flatnonzero(action_masks)[-1]

    steps = sources.read(runs.record_demonstrations(last_legal, episodes=2, env=env))
    assert starts == [True, *(steps["terminations"] | steps["truncations"])[:-1]]
    assert steps["action_masks"][np.arange(len(starts)), steps["actions"]].all()
    assert not steps["action_masks"].all()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("expert", "options", "message"),
    [
        (swing, {}, "needs an env"),
        (swing, {"env": "Pendulum-v1", "best": True}, "best is for a model"),
        (swing, {"env": Noise(), "env_kwargs": {"ending": 1}}, "need an env's id, class or factory"),
        (lambda _: None, {"env": "Pendulum-v1"}, r"The expert must return an action in Box.*returned None"),
        (lambda _: 2, {"env": "CartPole-v1"}, r"in Discrete\(2\), and it returned 2"),
    ],
)
def test_a_function_that_cannot_be_recorded_writes_nothing(expert, options, message):
    with pytest.raises(UsageError, match=message):
        runs.record_demonstrations(expert, "new/file.npz", **options)
    assert not Path("new").exists()


def test_a_recorded_run_teaches_another(command):
    env, short = "tests.support.registered:Masked-v0", {"use_action_masks": True, "normalize": True, "batch_size": 8}
    runs.train("dual-clip-ppo", env, overrides=short | {"n_steps": 8}, timesteps=8, seed=0, out="expert")
    assert command("record expert --episodes 3").out == f"{Path('expert/demonstrations.npz')}\n"
    assert "already exists" in command("record expert", status=2).err
    with np.load("expert/demonstrations.npz") as file:
        assert (file["format"], file["terminations"].sum(), file["rewards"].sum()) == (1, 3, 15)
        assert file["observations"].mean() > 30  # They are as the env gave them, and not normalised.
        assert np.array_equal(file["observations"][1:5], file["next_observations"][:4])
    short |= {"demonstrations": "expert/demonstrations.npz", "pretrain_steps": 2}
    assert runs.evaluate(runs.train("dqfd", env, overrides=short, timesteps=8, seed=0), 1).mean_reward == 5
    assert "nowhere.npz" in command(f"train dqfd {env} --set demonstrations=nowhere.npz", status=2).err
