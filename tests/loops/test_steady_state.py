"""The tighter loop of off-policy training gives what the general one does."""

import copy
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.loops import steady_state
from sb3_ext.loops.off_policy import OffPolicyLoop
from tests.support.algorithms import (
    CONTINUOUS,
    EVERY_CLASS,
    HUBER_TD3,
    OFF_POLICY,
    PRESETS,
    Calling,
    assert_identical,
    learned_state,
    without,
)
from tests.support.envs import several

options = st.fixed_dictionaries(
    {
        "train_freq": st.sampled_from([1, 3, 40]),
        "gradient_steps": st.sampled_from([1, 3, -1]),
        "n_steps": st.sampled_from([1, 3]),
        "normalize_observations": st.booleans(),
        "normalize_returns": st.booleans(),
        "buffer_size": st.sampled_from([30, 300]),
        "learning_rate": st.sampled_from([1e-3, lambda left: 1e-3 * (left + 1)]),
    }
)


class Kept(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, values, excluded, step=0):
        self.rows.append((step, {name: (values[name], excluded[name]) for name in values if "time/" not in name}))


@pytest.mark.filterwarnings("ignore:normalize_.* One is enough")
@pytest.mark.parametrize("subject", without(OFF_POLICY, *PRESETS), ids=str)
@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(options=options, n_envs=st.integers(1, 2), normalized=st.booleans(), steps=st.integers(60, 100))
def test_weights_buffer_and_logs(subject, options, n_envs, normalized, steps):
    def trained(callback):
        env, writer = several(subject.env, n_envs), Kept()
        noise = OrnsteinUhlenbeckActionNoise(np.zeros(2), np.ones(2))
        given = copy.copy(options) | ({"action_noise": noise} if subject.action_spaces == CONTINUOUS else {})
        model = subject.make(VecNormalize(env) if normalized else env, backend="fused", **given)
        model.set_logger(Logger(None, [writer]))
        model.learn(steps, callback, log_interval=2).logger.dump(model.num_timesteps)
        stored = {name: value for name, value in vars(model.replay_buffer).items() if isinstance(value, np.ndarray)}
        return learned_state(model), stored, writer.rows

    ours, theirs = trained(None), trained(Calling())
    assert_identical(ours[0], theirs[0])
    np.testing.assert_equal(ours[1:], theirs[1:])


@pytest.mark.quick
def test_it_takes_most_steps_of_a_plain_training(monkeypatch):
    record = Mock(wraps=steady_state.record_training)
    monkeypatch.setattr(steady_state, "record_training", record)
    assert HUBER_TD3.make(backend="fused").learn(200).num_timesteps == 200
    assert record.call_count > 170


@pytest.mark.parametrize("name", ["train", "collect_rollouts", "_sample_action", "_store_transition"])
def test_a_method_patched_on_the_class_gets_every_call(monkeypatch, name):
    calls, method = [], getattr(OffPolicyLoop, name)

    def patched(model, *args, **kwargs):
        calls.append(model.num_timesteps)
        return method(model, *args, **kwargs)

    monkeypatch.setattr(OffPolicyLoop, name, patched)
    HUBER_TD3.make(backend="fused", learning_starts=0).learn(100)
    assert len(calls) == 100


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_no_class_of_ours_counts_as_patched(subject):
    assert not subject.make()._is_customised()


def test_a_schedule_and_a_logger_see_the_same_calls():
    def seen(callback):
        events = []

        class Listening(Logger):
            def record(self, key, value, exclude=None):
                if key.startswith("train/"):
                    events.append((key, value))
                super().record(key, value, exclude)

        model = HUBER_TD3.make(
            backend="fused", learning_rate=lambda left: events.append(left) or 1 / (999 + len(events))
        )
        model.set_logger(Listening(None, []))
        model.learn(100, callback)
        return events

    assert seen(None) == seen(Calling())
