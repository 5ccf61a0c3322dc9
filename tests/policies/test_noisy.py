"""Noisy layers: their noise, and when it is switched on."""

import numpy as np
import pytest
import torch

from sb3_ext import Rainbow
from sb3_ext.policies.noisy import NoisyLinear, set_noise
from tests.support.algorithms import DOUBLE_DQN, RAINBOW, distance, set_last_output, set_output, weights
from tests.support.envs import TWO_ACTIONS, Steady

pytestmark = pytest.mark.quick


def test_noise_is_factorised():
    layer = NoisyLinear(4, 1)
    set_output(layer, [0.0])
    layer.noise = torch.tensor([1.0, -2, 0, 0, 3])
    assert layer(torch.ones(4)).item() == 0.25 * 3 * (1 - 2) + 0.25 * 3
    set_noise(wide := NoisyLinear(20_000, 1), on=True)
    assert (wide.noise * wide.noise.abs()).std().item() == pytest.approx(1, abs=0.02)


def test_noise_explores_unless_deterministic_and_is_learned(backend):
    model = DOUBLE_DQN.make(
        Steady(TWO_ACTIONS), backend=backend, noisy=True, exploration_initial_eps=0, exploration_final_eps=0
    )
    set_last_output(model.q_net.q_net, [0.0, 0.01])
    chosen = [{model.predict(np.ones(1), deterministic=flag)[0].item() for _ in range(40)} for flag in (False, True)]
    assert chosen == [{0, 1}, {1}]
    before = {name: tensor for name, tensor in weights(model).items() if name.endswith("weight_spread")}
    assert distance(before, weights(model.learn(30))) > 0


def test_the_networks_give_mean_values_when_called_directly(backend):
    model, observation = RAINBOW.make(backend=backend).learn(12), torch.ones(1, 3)
    model.save("agent")
    fresh = Rainbow.load("agent")
    assert torch.equal(model.q_net_target(observation), fresh.q_net_target(observation))
    assert torch.equal(model.q_net(observation), fresh.q_net(observation))
    model.policy.predict(np.ones(3), deterministic=False)
    assert torch.equal(model.q_net(observation), fresh.q_net(observation))
