import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_ext import Rainbow
from sb3_ext.policies.noisy import NoisyLinear, set_noise
from tests.support.algorithms import (
    CATEGORICAL,
    DOUBLE_DQN,
    RAINBOW,
    distance,
    linear_layers,
    logs,
    set_output,
    weights,
)
from tests.support.envs import IMAGE, Steady

TWO = spaces.Discrete(2)


def fix(stream, values):
    set_output(linear_layers(stream)[-1], values)


@pytest.mark.parametrize(("double_q", "next_value"), [(True, 4), (False, 10)])
def test_double_q_values_the_trained_networks_choice(backend, double_q, next_value):
    options = {"double_q": double_q, "gamma": 0.5, "huber_delta": None, "target_update_interval": 99}
    model = DOUBLE_DQN.make(Steady(TWO, 1.0), backend=backend, **options)
    fix(model.q_net.q_net, [1e-9, 0.0])
    fix(model.q_net_target.q_net, [4.0, 10.0])
    assert logs(model.learn(11, log_interval=None))["train/loss"] == pytest.approx((1 + 0.5 * next_value) ** 2 / 2)


def test_dueling_adds_centred_advantages_to_the_value():
    network = DOUBLE_DQN.make(Steady(TWO), dueling=True).q_net
    fix(network.q_net, [1.0, 3.0])
    fix(network.value_net, [10.0])
    assert network(torch.ones(1, 1)).tolist() == [[9, 11]]


def test_noise_is_factorised():
    layer = NoisyLinear(4, 1)
    set_output(layer, [0.0])
    layer.noise = torch.tensor([1.0, -2, 0, 0, 3])
    assert layer(torch.ones(4)).item() == 0.25 * 3 * (1 - 2) + 0.25 * 3
    set_noise(wide := NoisyLinear(20_000, 1), on=True)
    assert (wide.noise * wide.noise.abs()).std().item() == pytest.approx(1, abs=0.02)


def test_noise_explores_unless_deterministic_and_is_learned(backend):
    model = DOUBLE_DQN.make(
        Steady(TWO), backend=backend, noisy=True, exploration_initial_eps=0, exploration_final_eps=0
    )
    fix(model.q_net.q_net, [0.0, 0.01])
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


@pytest.mark.parametrize("subject", [CATEGORICAL, RAINBOW], ids=str)
def test_the_distribution_of_the_return_is_learned(subject, backend):
    coin = np.random.default_rng(0)
    env = Steady(TWO, lambda _: float(coin.choice([-1, 1], p=[0.25, 0.75])), 1, terminates=True)
    options = {"n_atoms": 3, "v_min": -1, "v_max": 1, "batch_size": 64, "prioritized_replay_beta0": 1}
    model = subject.make(env, backend=backend, learning_rate=lambda left: 0.01 * left, **options).learn(300)
    best = model.predict(np.ones(1), deterministic=True)[0].item()
    set_noise(model.q_net, on=False)
    rewards = model.replay_buffer.rewards[model.replay_buffer.actions[..., 0] == best]
    expected = [np.mean(rewards == value) for value in (-1, 0, 1)]
    assert model.q_net.atoms(torch.ones(1, 1)).softmax(2)[0, best].tolist() == pytest.approx(expected, abs=0.05)


def test_cross_entropy_has_no_huber_on_top(backend):
    model = CATEGORICAL.make(Steady(TWO, 5.0, 1, terminates=True), backend=backend, n_atoms=3, v_min=-1, v_max=1)
    fix(model.q_net.q_net, [0.0, 0.0, -9.0] * 2)
    found = logs(model.learn(11, log_interval=None))
    assert (found["train/loss"], found["train/clipped_mass"]) == pytest.approx((9 + np.log(2 + np.exp(-9)), 1))


def test_a_support_that_does_not_fit_is_reported(backend):
    options = {"backend": backend, "gamma": 0.9, "learning_rate": 0.01}
    CATEGORICAL.make(Steady(TWO), v_max=10, **options).learn(300)
    with pytest.warns(UserWarning, match="outside v_min=-10.0 and v_max=5"):
        CATEGORICAL.make(Steady(TWO), v_max=5, **options).learn(300)


def test_rainbow_is_a_preset():
    model = Rainbow("MlpPolicy", "CartPole-v1")
    assert (model.double_q, model.dueling, model.noisy, model.prioritized_replay, model.n_steps) == (1, 1, 1, 1, 3)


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


class Spot(gym.Env):
    """Name the side that a bright patch is on; the reward comes a step later."""

    observation_space, action_space = IMAGE, TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.answer = int(self.np_random.integers(2)), None
        image, top = np.zeros(IMAGE.shape, np.uint8), self.np_random.integers(28)
        image[top : top + 8, 4 + 20 * self.side : 12 + 20 * self.side] = 255
        return image, {}

    def step(self, action):
        over, self.answer = self.answer is not None, action if self.answer is None else self.answer
        return np.zeros(IMAGE.shape, np.uint8), float(over and self.answer == self.side), over, False, {}


def test_rainbow_learns_from_images():
    networks = {"features_extractor_kwargs": {"features_dim": 32}, "net_arch": []}
    options = {"learning_rate": 1e-3, "batch_size": 16, "v_min": 0, "v_max": 1, "n_atoms": 11, "train_freq": 2}
    model, env = RAINBOW.make(Spot(), policy="CnnPolicy", policy_kwargs=networks, **options).learn(400), Spot()
    assert all(model.predict(env.reset(seed=seed)[0], deterministic=True)[0] == env.side for seed in range(30))


def test_rainbow_runs_on_atari():
    gym.register_envs(pytest.importorskip("ale_py"))
    model = Rainbow(
        "CnnPolicy", VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4), buffer_size=200, seed=0
    )
    before = weights(model)
    assert distance(weights(model.learn(112)), before) > 0
    assert model.replay_buffer.observations.dtype == np.uint8
    assert model.replay_buffer.observations.shape == (200, 1, 4, 84, 84)
