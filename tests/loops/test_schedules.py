"""Options that are assigned between calls of ``learn``, and schedules that have run out."""

import math

import numpy as np
import pytest
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

from tests.support.algorithms import (
    DOUBLE_DQN,
    DUAL_CLIP,
    EVERY_CLASS,
    HUBER_SAC,
    NORM_A2C,
    PRESETS,
    Calling,
    assert_identical,
    weights,
    without,
)

pytestmark = pytest.mark.quick


def decaying(progress_remaining):
    return 3e-4 * progress_remaining


def rates(model):
    optimizers = [entry for entry in model.get_parameters().values() if "param_groups" in entry]
    return {group["lr"] for entry in optimizers for group in entry["param_groups"]}


@pytest.mark.parametrize("subject", without(EVERY_CLASS, *PRESETS), ids=str)
def test_an_assigned_learning_rate_takes_effect(subject):
    model = subject.make().learn(16)
    model.learning_rate = 1e-5
    assert rates(model.learn(16, reset_num_timesteps=False)) == {1e-5}


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_SAC], ids=str)
def test_an_assigned_rate_trains_as_one_given_to_the_constructor(subject, backend):
    expected = weights(subject.make(backend=backend, learning_rate=0.01).learn(32))
    model = subject.make(backend=backend)
    model.learning_rate = 0.01
    assert_identical(weights(model.learn(32)), expected)


def test_an_assigned_lr_schedule_counts_until_learning_rate_changes():
    model = NORM_A2C.make()
    model.lr_schedule = lambda _: 0.02
    assert rates(model.learn(8)) == rates(model.learn(8)) == {0.02}
    model.learning_rate = 0.03
    assert rates(model.learn(8)) == {0.03}
    model.learning_rate, model.lr_schedule = 0.04, lambda _: 0.05
    assert rates(model.learn(8)) == {0.05}


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_SAC], ids=str)
def test_a_model_loads_after_an_assigned_schedule_gave_numpy_scalars(subject):
    model = subject.make()
    model.lr_schedule = lambda _: np.exp(-5)
    model.learn(16).save("model")
    assert_identical(weights(subject.cls.load("model")), weights(model))


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
@pytest.mark.parametrize("steps", [math.inf, 1e100])
def test_a_call_without_an_end_trains_until_a_callback_stops_it(subject, steps):
    assert subject.make(learning_rate=decaying).learn(steps, StopTrainingOnMaxEpisodes(10))._n_updates


def test_a_callback_may_assign_the_learning_rate():
    model = NORM_A2C.make()
    assert rates(model.learn(8, Calling(lambda _: setattr(model, "learning_rate", 0.02)))) == {0.02}
    with pytest.raises(ValueError, match="learning_rate must be"):
        model.learn(8, Calling(lambda _: setattr(model, "learning_rate", -1)))


def test_an_assigned_exploration_option_takes_effect():
    model = DOUBLE_DQN.make().learn(12)
    model.exploration_final_eps = 0.5
    assert model.learn(12, reset_num_timesteps=False).exploration_rate == 0.5


@pytest.mark.parametrize(
    ("subject", "name", "first", "further"),
    [
        (DUAL_CLIP, "learning_rate", 32, 16),
        (DUAL_CLIP, "clip_range", 32, 16),
        (NORM_A2C, "learning_rate", 400, 16),
        (HUBER_SAC, "learning_rate", 40, 2),
        (HUBER_SAC, "critic_learning_rate", 40, 2),
    ],
    ids=str,
)
def test_going_on_at_a_schedules_end_warns(subject, name, first, further):
    model = subject.make(**{name: decaying}).learn(first)
    with pytest.warns(UserWarning, match=f"{name} stays under 5%.*reset_num_timesteps=True.*model.{name} = 0.00015"):
        model.learn(further, reset_num_timesteps=False)
    setattr(model, name, 0.00015)
    model.learn(further, reset_num_timesteps=False)


@pytest.mark.parametrize(
    ("subject", "options"), [(DUAL_CLIP, {}), (DOUBLE_DQN, {"learning_starts": 15})], ids=["ppo", "dqn"]
)
def test_a_first_call_whose_only_update_has_no_rate_warns(subject, options):
    model = subject.make(learning_rate=decaying, **options)
    before = weights(model)
    with pytest.warns(UserWarning, match="Train for more steps"):
        model.learn(16)
    assert_identical(weights(model), before)


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({"learning_rate": decaying}, [32, 32]),
        ({"learning_rate": decaying, "schedule_per_minibatch": True}, [16, 16]),
        ({"learning_rate": lambda progress: 3e-4 * (1 - progress)}, [16, 16]),
        ({"learning_rate": lambda progress: 3e-4 * max(progress, 0.06)}, [16, 16]),
    ],
)
def test_a_call_that_learns_does_not_warn(options, calls):
    model = DUAL_CLIP.make(**options)
    for steps in calls:
        before = weights(model)
        model.learn(steps, reset_num_timesteps=False)
        assert any((before[name] != weight).any() for name, weight in weights(model).items())
