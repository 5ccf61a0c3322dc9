"""Random network distillation: its arithmetic, its way into each loss, and what is saved of it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, RolloutBuffer
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.tasks import Ladder
from sb3_ext.functional import novelty
from sb3_ext.functional.moments import Moments
from tests.support.algorithms import (
    DOUBLE_DQN,
    DUAL_CLIP,
    HUBER_DDPG,
    HUBER_TD3,
    NORM_A2C,
    OFF_POLICY,
    VALUE_CLIP,
    Calling,
    assert_agree,
    assert_identical,
    distance,
    learned_state,
    logs,
    set_last_output,
    set_output,
    weights,
    without,
)
from tests.support.envs import IMAGE, VECTOR, several
from tests.support.resuming import assert_resumes_exactly, classic

WITH_RND = [DUAL_CLIP, VALUE_CLIP, *OFF_POLICY]


MIXED = spaces.Dict(a=spaces.Discrete(3, start=2), b=VECTOR, c=spaces.MultiDiscrete([2, 3]), d=spaces.MultiBinary(2))


def test_the_discounted_sum_runs_over_time_in_each_env():
    sums = novelty.discounted_sums(np.array([[1.0, 0], [1, 0], [1, 0]]), np.zeros(2), 0.5)
    assert sums.tolist() == [[1, 0], [1.5, 0], [1.75, 0]]
    assert novelty.discounted_sums(np.array([[1.0, 0]]), sums[-1], 0.5).tolist() == [[1.875, 0]]


@pytest.mark.quick
def test_the_advantage_of_the_bonus():
    # The errors are 1 + 0.5 * 2 - 0 = 2 and 3 + 0.5 * 4 - 2 = 3.
    advantages = novelty.non_episodic_advantages(np.array([[1.0], [3]]), np.array([[0.0], [2], [4]]), 0.5, 0.5)
    assert advantages.tolist() == [[2 + 0.25 * 3], [3]]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("subject", "options"),
    [
        *((subject, {}) for subject in without(WITH_RND, HUBER_DDPG)),
        (DUAL_CLIP, {"recompute_advantage": True, "policy_kwargs": {"net_arch": {"pi": [8], "vf": []}}}),
        (HUBER_TD3, {"n_steps": 3, "prioritized_replay": True}),
    ],
    ids=str,
)
def test_the_bonus_changes_the_update_alike_on_both_backends(subject, options):
    def trained(**more):
        env = VecNormalize(several(lambda: subject.env(MIXED), 2), norm_obs_keys=["b"], norm_reward=False)
        return subject.make(env, **options, **more).learn(64)

    on_torch, fused = trained(rnd_coef=5.0, backend="torch"), trained(rnd_coef=5.0, backend="fused")
    assert_agree(learned_state(on_torch), learned_state(fused))
    assert logs(on_torch) == pytest.approx(logs(fused), rel=1e-3, abs=1e-5, nan_ok=True)
    assert distance(weights(fused), weights(trained(rnd_coef=1e-9))) > 20 * distance(weights(fused), weights(on_torch))


class Walk(gym.Env):
    """Counts to three, pays nothing, and ends."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), 0.0, self.count == 3, False, {}


def raw_bonuses(model, counts):
    whitened = (torch.tensor(counts, dtype=torch.float32)[:, None] - 2) / (2 / 3) ** 0.5
    with torch.no_grad():
        return (model._curiosity.predictor(whitened) - model._curiosity.target(whitened)).square().sum(dim=1).numpy()


def test_ppo_scores_next_observations_and_its_second_head_ignores_episodes(backend):
    options = {"n_steps": 6, "batch_size": 6, "gamma": 0.5, "gae_lambda": 1.0, "learning_rate": 0.0}
    model = DUAL_CLIP.make(Walk(), rnd_coef=3.0, backend=backend, **options)
    set_output(model.policy.value_net, [0])
    set_output(model._curiosity.value_head, [8])
    seen = []
    model.learn(6, Calling(rollout_end=lambda _: seen.append(model.rollout_buffer.advantages.ravel().copy())))

    raw = raw_bonuses(model, [1, 2, 3] * 2)
    bonuses = raw / np.std([sum(raw[k] * 0.5 ** (t - k) for k in range(t + 1)) for t in range(6)])
    returns = np.array([sum(bonuses[k] * 0.5 ** (k - t) for k in range(t, 6)) + 8 * 0.5 ** (6 - t) for t in range(6)])
    np.testing.assert_allclose(seen[0], 3 * (returns - 8), rtol=1e-4)
    assert logs(model)["train/rnd_value_loss"] == pytest.approx(np.mean((returns - 8) ** 2), rel=1e-4)
    assert logs(model)["train/value_loss"] == 0
    assert [episode["r"] for episode in model.ep_info_buffer] == [0, 0]


def test_off_policy_the_bonus_is_added_when_sampling_and_never_stored(backend):
    options = {"learning_starts": 5, "batch_size": 1, "gamma": 0.0, "learning_rate": 0.0, "huber_delta": None}
    model = DOUBLE_DQN.make(Walk(), rnd_coef=3.0, backend=backend, **options)
    set_last_output(model.q_net, [0, 0])
    logged = logs(model.learn(6))
    assert min(abs(raw_bonuses(model, [1, 2, 3]) / logged["train/rnd_loss"] - 1)) < 1e-4
    bonus = logged["train/rnd_loss"] / Moments(*model._bonus_moments).scale
    assert logged["train/loss"] == pytest.approx((3 * bonus) ** 2 / 2, rel=1e-4)
    assert not model.replay_buffer.rewards.any()
    assert [episode["r"] for episode in model.ep_info_buffer] == [0, 0]


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_only_the_predictor_learns_and_familiar_states_lose_their_bonus(subject):
    model = subject.make(Walk(), rnd_coef=1.0, learning_rate=3e-3)
    target = {name: weight.clone() for name, weight in model._curiosity.target.state_dict().items()}
    before = raw_bonuses(model, [1, 2, 3]).mean()
    model.learn(480)
    assert_identical(dict(model._curiosity.target.state_dict()), target)
    assert raw_bonuses(model, [1, 2, 3]).max() < min(before, raw_bonuses(model, [-1])[0]) / 20


@pytest.mark.parametrize("subject", WITH_RND, ids=str)
def test_a_saved_model_keeps_its_rnd_networks_and_statistics(subject):
    model = subject.make(rnd_coef=0.5).learn(32)
    model.save("model")
    loaded = subject.cls.load("model", several(subject.env), rnd_coef=0)
    assert_identical(learned_state(loaded), learned_state(model))
    assert tuple(loaded._bonus_moments) == model._bonus_moments
    before = loaded._curiosity.count.item()
    assert loaded.learn(48)._curiosity.count == before
    loaded.rnd_coef = 2
    assert loaded.learn(48)._curiosity.count > before + 32  # Off-policy, the last few steps wait for their block.


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_TD3], ids=str)
def test_a_resume_is_exact(subject, backend):
    assert_resumes_exactly(lambda: subject.make(classic(subject), rnd_coef=1.0, backend=backend))


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_images_get_convolutions(subject):
    model = subject.make(subject.env(IMAGE), policy="CnnPolicy", rnd_coef=1.0).learn(16)
    assert any(isinstance(layer, torch.nn.Conv2d) for layer in model._curiosity.predictor.modules())
    assert model._bonus_moments[0] == model._curiosity.count == 16


def test_a_custom_replay_buffer_gets_the_bonus(backend):
    options = {"replay_buffer_class": NStepReplayBuffer, "replay_buffer_kwargs": {"n_steps": 1}, "backend": backend}
    assert logs(DOUBLE_DQN.make(rnd_coef=1.0, **options).learn(16))["train/rnd_bonus"] > 0


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_it_cannot_be_switched_on_later(subject):
    (model := subject.make()).save("model")
    with pytest.raises(ValueError, match="rnd_coef cannot be switched on"):
        subject.cls.load("model", rnd_coef=1)
    model.rnd_coef = 1
    with pytest.raises(ValueError, match="rnd_coef cannot be switched on"):
        model.learn(16)
    with pytest.raises(ValueError, match="rnd_coef must be"):
        subject.make(rnd_coef=-1)


def test_what_cannot_work_is_refused_by_name():
    class OwnRollouts(RolloutBuffer):
        pass

    with pytest.raises(TypeError, match="rnd_coef"):
        NORM_A2C.make(rnd_coef=1)
    with pytest.raises(ValueError, match="rnd_coef cannot work with a custom OwnRollouts"):
        DUAL_CLIP.make(rnd_coef=1, rollout_buffer_class=OwnRollouts).learn(16)


def test_it_finds_a_reward_that_is_otherwise_not_found():
    def finds(rnd_coef):
        envs = several(lambda: Ladder(20), 8)
        options = {"n_steps": 64, "batch_size": 128, "n_epochs": 4, "learning_rate": 2e-3, "ent_coef": 0.01}
        DUAL_CLIP.make(envs, policy_kwargs={"net_arch": [64, 64]}, rnd_coef=rnd_coef, **options).learn(60_000)
        return sum(envs.get_attr("successes"))

    assert finds(0.3) > finds(0.0) == 0
