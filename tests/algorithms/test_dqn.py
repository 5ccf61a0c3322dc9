"""``DoubleDQN``, and what it shares with the other Q-learning classes."""

import numpy as np
import pytest
import torch
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_ext import Rainbow
from tests.support.algorithms import DOUBLE_DQN, RAINBOW, logs, set_last_output
from tests.support.envs import TWO_ACTIONS, Steady

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("double_q", "next_value"), [(True, 4), (False, 10)])
def test_double_q_values_the_trained_networks_choice(backend, double_q, next_value):
    options = {"double_q": double_q, "gamma": 0.5, "huber_delta": None, "target_update_interval": 99}
    model = DOUBLE_DQN.make(Steady(TWO_ACTIONS, 1.0), backend=backend, **options)
    set_last_output(model.q_net.q_net, [1e-9, 0.0])
    set_last_output(model.q_net_target.q_net, [4.0, 10.0])
    assert logs(model.learn(11, log_interval=None))["train/loss"] == pytest.approx((1 + 0.5 * next_value) ** 2 / 2)


def test_dueling_adds_centred_advantages_to_the_value():
    network = DOUBLE_DQN.make(Steady(TWO_ACTIONS), dueling=True).q_net
    set_last_output(network.q_net, [1.0, 3.0])
    set_last_output(network.value_net, [10.0])
    assert network(torch.ones(1, 1)).tolist() == [[9, 11]]


def test_the_networks_shape_cannot_be_changed_afterwards():
    model = RAINBOW.make()
    model.save("agent")
    assert Rainbow.load("agent", dueling=True).dueling
    for change in ({"dueling": False}, {"v_max": 20}):
        with pytest.raises(ValueError, match="cannot be changed"):
            Rainbow.load("agent", **change)
        with pytest.raises(ValueError, match="cannot be changed"):
            Rainbow.load("agent", custom_objects=change)
    RAINBOW.make(v_max=np.float32(100)).save("pickled")
    assert Rainbow.load("pickled", custom_objects={"v_max": 100.0}).v_max == 100
    model.noisy = False
    with pytest.raises(ValueError, match="cannot be changed"):
        model.learn(1)


def test_a_custom_policy_must_be_able_to_build_the_heads():
    with pytest.raises(ValueError, match=r"subclass of sb3_ext\.policies\.ExtDQNPolicy"):
        RAINBOW.make(policy=type("Mine", (DQNPolicy,), {}))
