"""``ValueSAC``: its targets and its value network."""

import pytest
import torch
from gymnasium import spaces
from stable_baselines3.sac.policies import SACPolicy

from tests.support.algorithms import VALUE_SAC, distance, logs, set_last_output, weights
from tests.support.envs import Steady

pytestmark = pytest.mark.quick


def test_the_targets_of_the_critics_and_of_the_value_network(backend):
    options = {"reward_scale": 3, "gamma": 0.5, "ent_coef": 0.5, "learning_rate": 0, "prioritized_replay": True}
    options |= {"prioritized_replay_alpha": 1, "prioritized_replay_beta0": 0, "huber_delta": None}
    model = VALUE_SAC.make(Steady(spaces.Box(-1, 1), 2.0), backend=backend, **options)
    for network, value in zip(
        [*model.critic.q_networks, model.value, model.value_target], [1.0, 4.0, 7.0, 8.0], strict=True
    ):
        set_last_output(network, [value])
    model.ent_coef = 0
    found = logs(model.learn(11, log_interval=None))
    # Q aims at 3 * 2 + 0.5 * 8, and V at the smaller Q.
    assert found["train/critic_loss"] == pytest.approx((9**2 + 6**2) / 2)
    assert (found["train/value_loss"], found["train/actor_loss"]) == pytest.approx((6**2 / 2, -1))
    assert model.replay_buffer._priorities.largest == pytest.approx((9 + 6) / 2)
    assert not hasattr(model.policy, "critic_target")


def test_the_value_network_learns_the_entropy_too(backend):
    model = VALUE_SAC.make(
        Steady(spaces.Box(-1, 1), 0.0, 1, terminates=True),
        backend=backend,
        ent_coef=2.0,
        learning_rate=0.01,
        batch_size=64,
    )
    # With nothing to gain the policy grows nearly uniform on [-1, 1], whose entropy is log 2.
    assert model.learn(200).value(torch.ones(1, 1)).item() == pytest.approx(2 * 0.69, abs=0.1)


def test_it_trains_with_gsde_and_a_shared_extractor():
    model = VALUE_SAC.make(use_sde=True, sde_sample_freq=2, policy_kwargs={"share_features_extractor": True})
    before = weights(model)
    assert model.value.features_extractor is model.actor.features_extractor
    assert distance(weights(model.learn(20)), before) > 0


def test_a_policy_without_a_value_network_is_refused():
    with pytest.raises(ValueError, match=r"subclass of sb3_ext\.policies\.ValueSACPolicy; got SACPolicy"):
        VALUE_SAC.make(policy=SACPolicy)
