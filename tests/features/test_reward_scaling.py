"""Off-policy ``normalize_returns``."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext import Rainbow
from tests.support.algorithms import DOUBLE_DQN, HUBER_TD3, linear_layers, logs, set_output
from tests.support.envs import TORQUE, TWO_ACTIONS, Steady, several
from tests.support.vector_envs import BatchedCounting

pytestmark = pytest.mark.quick


def scale_after(rewards, dones, gamma):
    model = HUBER_TD3.make(normalize_returns=True, gamma=gamma, _init_setup_model=False)
    for step in zip(np.array(rewards, float), np.array(dones), strict=True):
        model._reward_scaling.observe(*step)
    return model._reward_scaling.scale()


@pytest.mark.parametrize(
    ("rewards", "dones", "expected"),
    [
        ([[0], [0]], [[False], [True]], 1),
        ([[10], [10]], [[True], [True]], 2),  # The returns are constant, so only the largest gives a scale.
        ([[-100]] + [[0]] * 99, [[True]] * 100, 20),
        ([[4, 0], [2, -4], [0, -2]], [[False] * 2, [True, False], [False] * 2], np.std([4, 0, 4, -4, 0, -4])),
    ],
)
def test_worked_values(rewards, dones, expected):
    assert scale_after(rewards, dones, 0.5) == pytest.approx(expected)


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("terminates", [False, True])
def test_a_categorical_critic_can_hold_values_that_bootstrap_through_short_episodes(backend, terminates):
    """Three rewards of 7 return 18.97. With a time limit the value is 70, which must scale to 8 on a support of 10."""
    env = several(lambda: Steady(TWO_ACTIONS, 7.0, length=3, terminates=terminates), 2)
    options = {"normalize_returns": True, "gamma": 0.9, "buffer_size": 50, "learning_starts": 99, "backend": backend}
    scale = Rainbow("MlpPolicy", env, **options).learn(24)._reward_scaling.scale()
    assert scale == pytest.approx(np.std([7, 13.3, 18.97]) if terminates else 70 / 8)


@given(st.lists(st.tuples(st.integers(-99, 99), st.booleans()), min_size=1), st.integers(-20, 20))
def test_the_scale_follows_the_definition_in_any_units(steps, exponent):
    returns, running = [], 0
    for reward, done in steps:
        returns.append(running := 0.9 * running + reward)
        running *= not done
    expected = max(np.std(returns), np.abs(returns).max() / 5) * 10.0**exponent or 1
    rewards, dones = np.transpose(steps)[..., None]
    assert scale_after(rewards * 10.0**exponent, dones == 1, 0.9) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_sampled_rewards_are_scaled_and_stored_ones_are_raw(n_steps, backend):
    env = Steady(TORQUE, reward=1000.0, length=1, terminates=True)
    options = {"normalize_returns": True, "huber_delta": None, "learning_rate": 0, "n_steps": n_steps}
    model = HUBER_TD3.make(env, backend=backend, **options)
    for critic in model.critic.q_networks:
        set_output(linear_layers(critic)[-1], [0.0])
    found = logs(model.learn(60, log_interval=None))
    assert set(model.replay_buffer.rewards[:60].ravel()) == {1000}
    assert (found["train/return_scale"], found["train/critic_loss"]) == pytest.approx((200, 2 * 5**2))


def test_a_curiosity_bonus_is_added_after_the_scaling(backend):
    model = HUBER_TD3.make(Steady(TORQUE, 1000.0, 1), normalize_returns=True, rnd_coef=1.0, backend=backend).learn(20)
    model._rnd._bonuses = np.ones_like
    assert model._rnd.add_bonus(model._sampler.draw(4)).rewards.tolist() == [5 + 1] * 4


def test_a_reset_by_learn_ends_the_returns():
    model = HUBER_TD3.make(several(lambda: Steady(TORQUE, length=99), 2), normalize_returns=True, gamma=1)
    assert model.learn(10).learn(6)._largest_return == 5
    assert model.learn(6, reset_num_timesteps=False)._largest_return == 6


def test_a_vector_envs_reset_steps_do_not_count():
    model = DOUBLE_DQN.make(BatchedCounting(), normalize_returns=True).learn(60)
    assert model._return_moments[0] == 60 - model.replay_buffer._n_resets < 60


def test_load_warns_if_the_units_of_values_change():
    HUBER_TD3.make(normalize_returns=True).learn(20).save("model")
    with pytest.warns(UserWarning, match="values are in other units"):
        HUBER_TD3.cls.load("model", normalize_returns=False)
