"""Demonstrations are read alike from files, replay buffers, Minari and recorded runs."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN

from sb3_ext import UsageError, runs
from sb3_ext.demonstrations.checking import as_buffer
from tests.support.algorithms import played
from tests.support.demonstrations import SHIFTED, columns
from tests.support.envs import MIXED, VECTOR, Counter, Noise, several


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
