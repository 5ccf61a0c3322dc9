"""Restoring envs to the middle of their episodes."""

import signal

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_ext import Restorable, learn_resumably
from tests.support.algorithms import DOUBLE_DQN, DUAL_CLIP, Calling, assert_identical, learned_state
from tests.support.registered import Paying, Scaled, Unrepeatable
from tests.support.resuming import interrupting


@pytest.mark.quick
def test_a_callback_reaches_the_envs_as_it_does_in_a_bare_learn():
    def doubling(self):
        self.training_env.set_attr("by", 2 * self.training_env.envs[0].by)
        return True

    model = DOUBLE_DQN.make(DummyVecEnv([lambda: Scaled(Paying(), by=1)]))
    learn_resumably(model, 4, "checkpoints", Calling(doubling))
    assert model.replay_buffer.rewards[:4].ravel().tolist() == [1, 2, 4, 8]


def _pendulum():
    return Restorable(gym.make("Pendulum-v1"))


def test_envs_in_other_processes(caplog):
    def make():
        return DUAL_CLIP.make(SubprocVecEnv([_pendulum], "fork"))

    unbroken = make().learn(48)
    with pytest.raises(KeyboardInterrupt):
        learn_resumably(make(), 48, "checkpoints", Calling(rollout_end=lambda _: signal.raise_signal(signal.SIGINT)))
    assert_identical(learned_state(learn_resumably(make(), 48, "checkpoints")), learned_state(unbroken))
    assert not caplog.text


@pytest.mark.quick
def test_an_env_that_cannot_be_restored_starts_new_episodes_and_says_so(caplog):
    def make():
        return DOUBLE_DQN.make(Unrepeatable(length=1000), n_steps=3)

    with pytest.raises(KeyboardInterrupt):
        learn_resumably(stopped := interrupting(make(), 40), 60, "checkpoints")
    resumed = learn_resumably(make(), 60, "checkpoints")
    assert "new episodes start" in caplog.text
    assert (resumed.num_timesteps, resumed.replay_buffer.size()) == (60, 60)
    np.testing.assert_array_equal(resumed.replay_buffer.observations[:41], stopped.replay_buffer.observations[:41])
    assert (
        np.flatnonzero(resumed.replay_buffer.dones).tolist()
        == np.flatnonzero(resumed.replay_buffer.timeouts).tolist()
        == [40]
    )
