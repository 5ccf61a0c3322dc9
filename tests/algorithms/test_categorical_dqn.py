"""``CategoricalDQN`` and ``Rainbow``."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_ext import Rainbow
from sb3_ext.policies.noisy import set_noise
from tests.support.algorithms import CATEGORICAL, RAINBOW, distance, logs, set_last_output, weights
from tests.support.envs import IMAGE, TWO_ACTIONS, Steady


@pytest.mark.parametrize("subject", [CATEGORICAL, RAINBOW], ids=str)
def test_the_distribution_of_the_return_is_learned(subject, backend):
    rng = np.random.default_rng(0)
    env = Steady(TWO_ACTIONS, lambda _: float(rng.choice([-1, 1], p=[0.25, 0.75])), 1, terminates=True)
    options = {"n_atoms": 3, "v_min": -1, "v_max": 1, "batch_size": 64, "prioritized_replay_beta0": 1}
    model = subject.make(env, backend=backend, learning_rate=lambda left: 0.01 * left, **options).learn(300)
    best = model.predict(np.ones(1), deterministic=True)[0].item()
    set_noise(model.q_net, on=False)
    rewards = model.replay_buffer.rewards[model.replay_buffer.actions[..., 0] == best]
    expected = [np.mean(rewards == value) for value in (-1, 0, 1)]
    assert model.q_net.atoms(torch.ones(1, 1)).softmax(2)[0, best].tolist() == pytest.approx(expected, abs=0.05)


def test_cross_entropy_has_no_huber_on_top(backend):
    model = CATEGORICAL.make(
        Steady(TWO_ACTIONS, 5.0, 1, terminates=True), backend=backend, n_atoms=3, v_min=-1, v_max=1
    )
    set_last_output(model.q_net.q_net, [0.0, 0.0, -9.0] * 2)
    found = logs(model.learn(11, log_interval=None))
    assert (found["train/loss"], found["train/clipped_mass"]) == pytest.approx((9 + np.log(2 + np.exp(-9)), 1))


def test_a_support_that_does_not_fit_is_reported(backend):
    options = {"backend": backend, "gamma": 0.9, "learning_rate": 0.01}
    CATEGORICAL.make(Steady(TWO_ACTIONS), v_max=10, **options).learn(300)
    with pytest.warns(UserWarning, match="outside v_min=-10.0 and v_max=5"):
        CATEGORICAL.make(Steady(TWO_ACTIONS), v_max=5, **options).learn(300)


class BrightPatch(gym.Env):
    """Name the side that a bright patch is on; the reward comes a step later."""

    observation_space, action_space = IMAGE, TWO_ACTIONS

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
    model, env = (
        RAINBOW.make(BrightPatch(), policy="CnnPolicy", policy_kwargs=networks, **options).learn(400),
        BrightPatch(),
    )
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
