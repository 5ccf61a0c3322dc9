"""``DiscreteSAC``: its targets, its temperature and its policy."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.support.algorithms import DISCRETE_SAC, assert_identical, logs, set_last_output
from tests.support.envs import IMAGE, TWO_ACTIONS, Steady

pytestmark = pytest.mark.quick


def set_outputs(heads, *outputs):
    for head, values in zip(heads, outputs, strict=True):
        set_last_output(head, values)


@pytest.mark.parametrize(
    ("reduction", "temperature", "next_value"),
    [("min", 0, 2), ("mean", 0, 3), ("min", 0.5, 2 + 0.5 * math.log(2))],
)
def test_the_target_is_the_soft_value(backend, reduction, temperature, next_value):
    options = {"gamma": 0.5, "ent_coef": temperature, "critic_reduction": reduction, "huber_delta": None}
    model = DISCRETE_SAC.make(Steady(TWO_ACTIONS, 1.0), backend=backend, **options)
    set_outputs(model.actor.heads, [0.0, 0.0])
    set_outputs(model.critic.heads, [0.0, 0.0], [0.0, 0.0])
    set_outputs(model.critic_target.heads, [1.0, 5.0], [3.0, 3.0])
    assert logs(model.learn(11, log_interval=None))["train/critic_loss"] == pytest.approx((1 + 0.5 * next_value) ** 2)


def test_the_actor_converges_to_the_softmax_of_the_values(backend):
    model = DISCRETE_SAC.make(
        Steady(TWO_ACTIONS), backend=backend, ent_coef=0.5, learning_rate=0.01, critic_learning_rate=0
    )
    set_outputs(model.critic.heads, [0.0, 1.0], [0.0, 1.0])
    model.learn(200)
    assert model.actor(torch.ones(1, 1)).softmax(1)[0].tolist() == pytest.approx([0.119, 0.881], abs=1e-3)
    actions, _ = model.predict(np.ones((4000, 1), np.float32))
    assert actions.mean() == pytest.approx(0.881, abs=0.02)


@pytest.mark.parametrize(("logits", "rises"), [([0.0, 0.0], False), ([0.0, 9.0], True)])
def test_the_temperature_moves_towards_the_entropy_target(backend, logits, rises):
    model = DISCRETE_SAC.make(Steady(TWO_ACTIONS), backend=backend, ent_coef="auto_1", target_entropy_ratio=0.5)
    set_outputs(model.actor.heads, logits)
    assert (model.learn(12).log_ent_coef.item() > 0) == rises
    entropy = torch.distributions.Categorical(logits=torch.tensor(logits)).entropy().item()
    assert model.log_ent_coef.grad.item() == pytest.approx(entropy - 0.5 * math.log(2), abs=1e-3)


def test_the_entropy_settles_at_the_end_of_a_scheduled_ratio(backend):
    options = {"learning_rate": 0.02, "critic_learning_rate": 0, "ent_coef": "auto_1"}
    model = DISCRETE_SAC.make(
        Steady(TWO_ACTIONS), backend=backend, target_entropy_ratio=lambda left: 0.9 if left > 0.7 else 0.4, **options
    )
    set_outputs(model.critic.heads, [0.0, 1.0], [0.0, 1.0])
    assert logs(model.learn(500, log_interval=None))["train/entropy"] == pytest.approx(0.4 * math.log(2), abs=0.01)


def test_hard_updates_count_gradient_steps_across_calls(backend):
    model = DISCRETE_SAC.make(backend=backend, tau=1, target_update_interval=3).learn(10)
    start = {name: tensor.clone() for name, tensor in model.critic.state_dict().items()}
    for _ in range(2):
        model.train(1)
        assert_identical(model.critic_target.state_dict(), start)
    model.train(1)
    assert_identical(model.critic_target.state_dict(), model.critic.state_dict())


def test_only_the_actor_trains_a_shared_extractor():
    shared = {"share_features_extractor": True, "features_extractor_kwargs": {"features_dim": 8}}
    env = DISCRETE_SAC.env(IMAGE)
    model = DISCRETE_SAC.make(env, policy="CnnPolicy", policy_kwargs=shared, learning_rate=0, critic_learning_rate=0.1)
    assert model.critic.features_extractor is model.actor.features_extractor
    before = [weight.clone() for weight in model.actor.parameters()]
    assert_identical(list(model.learn(14).actor.parameters()), before)
    assert model.replay_buffer.observations.dtype == np.uint8


def test_load_can_switch_between_a_fixed_and_a_learned_temperature():
    DISCRETE_SAC.make(ent_coef=0.25).learn(12).save("agent")
    model = DISCRETE_SAC.cls.load("agent", DISCRETE_SAC.env(), ent_coef="auto").learn(12, log_interval=None)
    assert logs(model)["train/ent_coef"] == pytest.approx(0.25, abs=0.01)
    assert logs(model)["train/ent_coef"] != 0.25


def test_load_restarts_the_temperature_only_from_a_new_start():
    model = DISCRETE_SAC.make(ent_coef="auto_0.5").learn(12)
    model.save("agent")
    assert DISCRETE_SAC.cls.load("agent", ent_coef="auto_0.5").log_ent_coef == model.log_ent_coef
    assert DISCRETE_SAC.cls.load("agent", ent_coef="auto_3").log_ent_coef.exp().item() == pytest.approx(3)


def test_a_policy_loaded_alone_keeps_the_envs_numbering():
    model = DISCRETE_SAC.make(DISCRETE_SAC.env(spaces.Discrete(4, start=7), spaces.Discrete(3, start=10)))
    model.policy.save("policy.pt")
    alone, observations = type(model.policy).load("policy.pt"), np.arange(7, 11)
    expected, _ = model.predict(observations, deterministic=True)
    np.testing.assert_array_equal(alone.predict(observations, deterministic=True)[0], expected)


def test_a_rate_among_the_optimisers_arguments_is_refused_as_in_sb3():
    with pytest.raises(TypeError, match="'lr'"):
        DISCRETE_SAC.make(policy_kwargs={"optimizer_kwargs": {"lr": 0.1}})
