"""How a model chooses, configures, saves and loads its replay buffer."""

import copy
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from tests.support.algorithms import (
    DOUBLE_DQN,
    HUBER_DDPG,
    OFF_POLICY,
    assert_agree,
    assert_identical,
    weights,
    without,
)
from tests.support.envs import MIXED


@pytest.mark.parametrize("n_steps", [1, 2])
@pytest.mark.parametrize(("saved", "words"), [(None, "no"), (HerReplayBuffer, "'future'")])
def test_a_saved_buffer_with_other_goals_is_reported(n_steps, saved, words):
    make = partial(DOUBLE_DQN.make, BitFlippingEnv(4), n_steps=n_steps)
    make(replay_buffer_class=saved).save_replay_buffer("replay")
    model = make(replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs={"goal_selection_strategy": "final"})
    with pytest.warns(UserWarning, match=f"has {words} hindsight goals.* had 'final' hindsight goals in 80.0%"):
        model.load_replay_buffer("replay")


def test_a_saved_buffer_that_cannot_follow_the_model_is_reported():
    lean = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    DOUBLE_DQN.make(**lean).save_replay_buffer("replay")
    with pytest.warns(UserWarning, match="n_steps=3 is ignored"):
        DOUBLE_DQN.make(n_steps=3).load_replay_buffer("replay")
    model = DOUBLE_DQN.make(prioritized_replay=True).learn(5)
    with pytest.raises(ValueError, match="prioritized_replay=True cannot work"):
        model.load_replay_buffer("replay")
    assert model.replay_buffer.size() == 5


def test_a_saved_stock_n_step_buffer_follows_a_one_step_model():
    DOUBLE_DQN.make(cls=DOUBLE_DQN.parent, n_steps=3).learn(20).save_replay_buffer("replay")
    model = DOUBLE_DQN.make(gamma=0.5)
    model.load_replay_buffer("replay")
    assert set(model.replay_buffer.sample(50).discounts.flatten().tolist()) == {0.5}


@pytest.mark.parametrize("subject", OFF_POLICY, ids=str)
def test_load_gives_the_buffer_the_new_options(subject):
    subject.make(n_steps=2).learn(12).save("agent")
    buffer = subject.cls.load("agent", subject.env(), gamma=0.5, n_steps=5).replay_buffer
    assert (buffer.gamma, buffer.n_steps) == (0.5, 5)


@pytest.mark.parametrize("subject", without(OFF_POLICY, HUBER_DDPG), ids=str)
def test_load_without_an_env_allocates_no_buffer(subject):
    subject.make().save("agent")
    model = subject.cls.load("agent", buffer_size=10**13)
    assert "replay_buffer" not in vars(model)


@pytest.mark.parametrize("subject", without(OFF_POLICY, HUBER_DDPG), ids=str)
def test_n_steps_with_dict_observations(subject, backend):
    model = subject.make(subject.env(MIXED), backend=backend, n_steps=3, gamma=0.5).learn(40)
    assert set(model.replay_buffer.sample(200).discounts.flatten().tolist()) == {0.5, 0.25, 0.125}


@pytest.mark.parametrize("subject", without(OFF_POLICY, HUBER_DDPG), ids=str)
@pytest.mark.parametrize("options", [{}, {"prioritized_replay": True, "n_steps": 3}], ids=["sb3s", "ours"])
def test_hindsight_replay(subject, options):
    def trained(backend):
        env = BitFlippingEnv(4, continuous=isinstance(subject.action_spaces[0], spaces.Box), max_steps=4)
        return subject.make(env, backend=backend, replay_buffer_class=HerReplayBuffer, **options).learn(30)

    model = trained("fused")
    assert_agree(weights(model), weights(trained("torch")))
    model.save("agent")
    model.save_replay_buffer("replay")
    loaded = subject.cls.load("agent", model.env)
    loaded.load_replay_buffer("replay")
    assert loaded.learn(8, reset_num_timesteps=False).replay_buffer.size() == 38

    old, new = loaded.env, copy.deepcopy(loaded.env.envs[0])
    loaded.set_env(new)
    old.env_method = None
    assert loaded.replay_buffer.sample(8).rewards.shape == (8, 1)


@pytest.mark.parametrize("subject", without(OFF_POLICY, HUBER_DDPG), ids=str)
def test_n_steps_warns_if_a_custom_buffer_cannot_follow(subject):
    class Custom(ReplayBuffer):
        pass

    with pytest.warns(UserWarning, match="n_steps=3 is ignored"):
        subject.make(replay_buffer_class=Custom, n_steps=3, prioritized_replay=False)


@pytest.mark.quick
@pytest.mark.parametrize("subject", without(OFF_POLICY, HUBER_DDPG), ids=str)
def test_a_saved_buffer_comes_back_whole(subject):
    model = subject.make(n_steps=3).learn(30)
    model.save_replay_buffer("replay")
    other = subject.make(n_steps=3)
    other.load_replay_buffer("replay", truncate_last_traj=False)
    other.replay_buffer.beta = model.replay_buffer.beta  # It follows the model's progress.
    np.random.seed(0)
    expected = model.replay_buffer.sample(50)
    np.random.seed(0)
    assert_identical(other.replay_buffer.sample(50), expected)


@pytest.mark.parametrize("subject", without(OFF_POLICY, HUBER_DDPG), ids=str)
def test_a_buffer_from_other_spaces_is_refused(subject):
    subject.make(subject.env(MIXED)).save_replay_buffer("replay")
    with pytest.raises(ValueError, match="observation_space"):
        subject.make().load_replay_buffer("replay")


@pytest.mark.parametrize("subject", [DOUBLE_DQN, HUBER_DDPG], ids=str)
@pytest.mark.parametrize("options", [{}, {"prioritized_replay": True}], ids=["sb3s", "ours"])
def test_hindsight_replay_may_start_before_an_episode_has_ended(subject, options, backend):
    env = BitFlippingEnv(12, continuous=subject is HUBER_DDPG, max_steps=6)
    model = subject.make(env, backend=backend, replay_buffer_class=HerReplayBuffer, learning_starts=0, **options)
    assert model.learn(8)._n_updates == (8 if options else 3)
