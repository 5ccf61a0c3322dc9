"""The tighter loop of off-policy training gives what the general one does."""

import copy

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.loops.off_policy import OffPolicyLoop
from tests.support.algorithms import (
    CONTINUOUS,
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
        "buffer_size": st.sampled_from([30, 300]),
        "learning_rate": st.sampled_from([1e-3, lambda left: 1e-3 * (left + 1)]),
    }
)


class Kept(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, values, excluded, step=0):
        self.rows.append((step, {name: (values[name], excluded[name]) for name in values if "time/" not in name}))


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
    calls, sample = [], OffPolicyLoop._sample_action
    model = HUBER_TD3.make(backend="fused")
    monkeypatch.setattr(OffPolicyLoop, "_sample_action", lambda *given: calls.append(1) or sample(*given))
    assert model.learn(200).num_timesteps == 200
    assert len(calls) < 20
