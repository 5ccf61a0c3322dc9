"""With the normalisation options on, the same task in other units gives the same updates, and needs no wrapper."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from tests.support.algorithms import (
    DISCRETE_SAC,
    DOUBLE_DQN,
    DQFD,
    DUAL_CLIP,
    EVERY_CLASS,
    HUBER_SAC,
    HUBER_TD3,
    NORM_A2C,
    PRESETS,
    RECURRENT,
    RECURRENT_PPO,
    RECURRENT_SAC,
    assert_identical,
    distance,
    learned_state,
    played,
    weights,
    without,
)
from tests.support.envs import MIXED, TORQUE, VECTOR, Goals, InUnits, Noise, Restricted, several
from tests.support.resuming import assert_resumes_exactly, classic

OTHER_UNITS = [
    {"factor": 0.01, "offset": 101325.0, "action_factor": 1500.0, "action_offset": 3000.0, "reward_factor": 1e4},
    {"factor": 1e-7, "action_factor": 1e-3, "reward_factor": 3e-6},
]
# With the usual 1e-8, a gradient that is zero but for rounding makes a step of full size.
STEADY = {"optimizer_kwargs": {"eps": 1e-3}}


def normalizing(subject):
    return {"normalize_observations": True, "normalize_returns": True} | (
        {"normalize_actions": True} if subject.on_policy else {}
    )


def learned(model):
    networks = {name: each for name, each in weights(model).items() if "observation_normalizer" not in name}
    return networks | (dict(model._curiosity.predictor.state_dict()) if model.rnd_coef else {})


def assert_same_updates(subject, make, units, **options):
    def trained(**units):
        if subject.on_policy:  # Its first rollout's targets are in the units of the rewards.
            units.pop("reward_factor", None)
        given = normalizing(subject) | options
        if subject is DQFD or "demo_ratio" in options:
            given["demonstrations"] = played(InUnits(make(), **units))
        env = several(lambda: InUnits(make(), **units), 2)
        model = subject.make(env, learning_rate=1e-3, policy_kwargs=STEADY, **given)
        return learned(model), learned(model.learn(64))

    (first, ours), (_, theirs) = trained(), trained(**units)
    assert distance(ours, theirs) < 2e-5 < 1e-3 < distance(first, ours)


@pytest.mark.quick
@pytest.mark.parametrize("units", OTHER_UNITS, ids=["large", "small"])
@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_every_class(subject, units, backend):
    make = partial(Noise, VECTOR, TORQUE if subject.on_policy else subject.action_spaces[0])
    assert_same_updates(subject, make, units, backend=backend if subject.has_engine else "auto")


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (DUAL_CLIP, {"rnd_coef": 0.5, "use_action_masks": True, "recompute_advantage": True}),
        (HUBER_SAC, {"rnd_coef": 0.5, "n_steps": 3, "prioritized_replay": True}),
        (HUBER_TD3, {"prioritized_replay": "loss-adjusted", "huber_delta": 0.1, "layer_norm": True}),
        (DISCRETE_SAC, {"rnd_coef": 0.5, "n_steps": 3, "use_action_masks": True}),
        (DQFD, {"rnd_coef": 0.5}),
        (RECURRENT, {"rnd_coef": 0.5, "prioritized_replay": True}),
        (RECURRENT_PPO, {"rnd_coef": 0.5, "previous_action": True, "recompute_advantage": True}),
        (RECURRENT_SAC, {"previous_action": True, "demo_ratio": 0.5}),
        (HUBER_TD3, {"n_steps": 3, "demo_ratio": 0.5}),
    ],
    ids=lambda each: "+".join(each) if isinstance(each, dict) else str(each),
)
@pytest.mark.parametrize("space", [VECTOR, MIXED], ids=["Box", "Dict"])
def test_with_other_features(subject, options, space, backend):
    make = partial(Restricted if "use_action_masks" in options else Noise, space, subject.action_spaces[0])
    for units in OTHER_UNITS:
        assert_same_updates(subject, make, units, backend=backend if subject.has_engine else "auto", **options)


@pytest.mark.parametrize("n_steps", [1, 3], ids=["SB3's buffer", "our buffer"])
def test_with_hindsight_goals(n_steps, backend):
    def trained(factor):
        options = {"replay_buffer_class": HerReplayBuffer, "n_steps": n_steps, **normalizing(HUBER_SAC)}
        return HUBER_SAC.make(Goals(TORQUE, factor), backend=backend, policy_kwargs=STEADY, **options).learn(48)

    ours, theirs = trained(1), trained(5000)
    assert distance(learned(ours), learned(theirs)) < 2e-5
    # The env's goal is constant, and would alone be normalised to 0, as would every goal that takes its place.
    seen = ours.env.reset()
    actions = [ours.predict(seen | {"desired_goal": np.full((1, 2), goal)}, deterministic=True)[0] for goal in (0, 2.0)]
    assert abs(actions[0] - actions[1]).max() > 1e-3


@pytest.mark.quick
@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_saved_copied_and_pickled_models_act_alike(subject):
    env = InUnits(Noise(MIXED, TORQUE if subject.on_policy else subject.action_spaces[0]), **OTHER_UNITS[0])
    model = subject.make(env, layer_norm=True, **normalizing(subject)).learn(32)
    model.save("model")
    loaded, policies = (
        subject.cls.load("model"),
        [copy.deepcopy(model.policy), pickle.loads(pickle.dumps(model.policy))],
    )
    assert_identical(learned_state(loaded), learned_state(model))
    assert list(loaded._return_moments) == list(model._return_moments)
    for seen in (env.reset(seed=seed)[0] for seed in range(5)):
        action = model.predict(seen, deterministic=True)[0]
        assert env.action_space.contains(action)
        for other in (loaded, model.policy, *policies):
            np.testing.assert_allclose(other.predict(seen, deterministic=True)[0], action, rtol=1e-5)


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_SAC, DOUBLE_DQN, DQFD], ids=str)
def test_checkpoints_resume_exactly(subject, backend):
    expert = {"demonstrations": played(classic(subject).envs[0])} if subject is DQFD else {}
    assert_resumes_exactly(
        lambda: subject.make(classic(subject), backend=backend, layer_norm=True, **normalizing(subject), **expert)
    )


@pytest.mark.quick
@pytest.mark.parametrize("subject", without(EVERY_CLASS, *PRESETS), ids=str)
@pytest.mark.parametrize(
    ("option", "flag"), [("normalize_observations", "norm_obs"), ("normalize_returns", "norm_reward")]
)
def test_vec_normalize_for_the_same_job_is_warned_of(subject, option, flag):
    def model(**flags):
        env = VecNormalize(several(subject.env, 1), **{"norm_obs": False, "norm_reward": False} | flags)
        return subject.make(env, **{"normalize_returns": False, option: True})

    with pytest.warns(UserWarning, match=rf"{option}=True .* VecNormalize\({flag}=True\)") as caught:
        model(**{flag: True}).learn(16)
    assert [each.filename for each in caught] == [__file__]
    model(**{"norm_obs": True, "norm_reward": True, flag: False}).learn(16)


@pytest.mark.quick
@pytest.mark.parametrize("option", ["normalize_observations", "normalize_actions", "layer_norm"])
def test_what_is_built_into_the_policy_cannot_change(option):
    (model := DUAL_CLIP.make()).save("model")
    with pytest.raises(ValueError, match=f"{option} cannot be changed"):
        DUAL_CLIP.cls.load("model", **{option: True})
    setattr(model, option, True)
    with pytest.raises(ValueError, match=f"{option} cannot be changed"):
        model.learn(16)


@pytest.mark.quick
@pytest.mark.parametrize("subject", [DUAL_CLIP, NORM_A2C], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_actions_are_scaled_to_their_bounds(subject, dtype, backend):
    unlimited = 1e35 if np.dtype(dtype).kind == "f" else 1
    space = spaces.Box(dtype([0, 0, 7, -unlimited]), dtype([6000, 6000, 7, unlimited]), dtype=dtype)
    model = subject.make(env := Noise(VECTOR, space), normalize_actions=True, backend=backend, learning_rate=0)
    with torch.no_grad():
        model.policy.action_net.weight.zero_()
        model.policy.action_net.bias.copy_(torch.tensor([0.5, -3, 0.3, 25]))
        model.policy.log_std.fill_(-14)
    expected = [4500, 0, 7, min(25, unlimited)]
    for policy in (model, model.policy):
        assert policy.predict(VECTOR.sample(), deterministic=True)[0].tolist() == expected
    model.learn(16)
    np.testing.assert_allclose(env.actions, [expected] * 16, rtol=1e-5)
    np.testing.assert_allclose(model.rollout_buffer.actions.reshape(-1, 4)[0], [0.5, -3, 0.3, 25], rtol=1e-4)


@pytest.mark.quick
def test_scaled_actions_with_gsde_are_not_scaled_twice(backend):
    def actions(**options):
        networks = {"squash_output": True, "log_std_init": -1}
        DUAL_CLIP.make(env := Noise(), use_sde=True, policy_kwargs=networks, backend=backend, **options).learn(16)
        return env.actions

    np.testing.assert_allclose(actions(normalize_actions=True), actions(), atol=1e-5)
