"""Return normalisation: the critic's scale, its statistics, and its warnings."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from tests.support.algorithms import NORM_A2C, ON_POLICY, PRESETS, logs, set_output, without
from tests.support.envs import Steady, several


def frozen_critic(subject, env, backend, **options):
    """Make a model whose critic always gives 1, and whose returns so far have a standard deviation of 10."""
    model = subject.make(env, backend=backend, learning_rate=0, normalize_returns=True, n_steps=8, **options)
    set_output(model.policy.value_net, [1.0])
    model._return_moments = (8, 0.0, 100.0)
    return model


@pytest.mark.quick
@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
def test_the_critic_is_scaled_and_the_target_keeps_its_mean(subject, backend):
    model = frozen_critic(subject, Steady(spaces.Discrete(2), 10.0, 1, terminates=True), backend).learn(8)
    np.testing.assert_allclose(model.rollout_buffer.advantages, 0, atol=1e-5)
    assert logs(model)["train/value_loss"] == pytest.approx(0, abs=1e-9)
    assert (logs(model)["train/return_mean"], logs(model)["train/return_scale"]) == pytest.approx((10, 10))
    # Eight returns of 10 join eight of mean 0 and variance 100, but only after they were scaled.
    assert model._return_moments == pytest.approx((16, 5, 75))


@pytest.mark.parametrize("subject", without(ON_POLICY, *PRESETS), ids=str)
def test_bootstraps_are_scaled_too(subject, backend):
    # A time limit after step 5 and the rollout's end after step 8 each add 0.5 * 10, which makes 10 a fixed point.
    model = frozen_critic(subject, Steady(spaces.Discrete(2), 5.0, 5), backend, gamma=0.5).learn(8)
    np.testing.assert_allclose(model.rollout_buffer.returns, 10, atol=1e-5)


@pytest.mark.parametrize("subject", without(ON_POLICY, *PRESETS), ids=str)
@pytest.mark.parametrize(("reward", "gamma", "shrinks"), [(90.0, 0.99, False), (90.0, 0.0, True), (90.0, 1.0, True)])
def test_a_growing_scale_raises_values_only_as_far_as_the_rewards_allow(subject, backend, reward, gamma, shrinks):
    model = frozen_critic(subject, Steady(spaces.Discrete(2), reward, 1, terminates=True), backend, gamma=gamma)
    set_output(model.policy.value_net, [5.0])
    scale = model.learn(8)._return_norm.current_scale()
    assert scale == pytest.approx((100 / 2 + 45**2) ** 0.5)
    assert scale * model.policy.value_net.bias.item() == pytest.approx(5 * (10 if shrinks else scale))


@pytest.mark.parametrize("env", ["CartPole-v1", "Acrobot-v1"])
@pytest.mark.parametrize("seed", range(3))
def test_bootstrapping_does_not_make_the_scale_diverge(env, seed):
    # No return here is larger than 100. Unchecked, the scale passes a million in most of these runs.
    assert NORM_A2C.cls("MlpPolicy", env, seed=seed).learn(4000)._return_norm.current_scale() < 2000


@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
def test_statistics_are_saved(subject):
    model = subject.make(normalize_returns=True).learn(32)
    model.save("agent")
    assert tuple(subject.cls.load("agent")._return_moments) == model._return_moments
    assert model._return_moments[0] == 32


@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
def test_warns_if_load_switches_it_off(subject):
    model = subject.make(normalize_returns=True).learn(32)
    model.save("agent")
    with pytest.warns(UserWarning, match=f"divided by {model._return_norm.current_scale():.3g}"):
        subject.cls.load("agent", normalize_returns=False)


@pytest.mark.parametrize("subject", without(ON_POLICY, *PRESETS), ids=str)
def test_warns_beside_reward_normalisation(subject):
    with pytest.warns(UserWarning, match="norm_reward=True"):
        subject.make(VecNormalize(several(subject.env)), normalize_returns=True).learn(1)
