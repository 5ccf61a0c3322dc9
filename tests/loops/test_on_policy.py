"""The on-policy loop: its logs, its callbacks and its rollout buffer."""

import numpy as np
import pytest

from tests.support.algorithms import DUAL_CLIP, ON_POLICY, PRESETS, Calling, distance, logs, weights, without

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
def test_added_logs_describe_the_rollout(subject, backend):
    model = subject.make(backend=backend).learn(32, log_interval=None)
    buffer = model.rollout_buffer
    expected = {
        "log_prob_mean": buffer.log_probs.mean(),
        "value_mean": buffer.values.mean(),
        "return_mean": buffer.returns.mean(),
        "return_std": buffer.returns.std(),
        "advantage_mean": buffer.advantages.mean(),
        "advantage_std": buffer.advantages.std(),
    }
    assert {name: logs(model)[f"train/{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("subject", without(ON_POLICY, *PRESETS), ids=str)
def test_callbacks_can_change_advantages_at_the_rollouts_end(subject, backend):
    model = subject.make(backend=backend, vf_coef=0)
    before = weights(model)
    model.learn(32, Calling(rollout_end=lambda callback: callback.model.rollout_buffer.advantages.fill(0)))
    assert distance(weights(model), before) == 0


@pytest.mark.parametrize("subject", without(ON_POLICY, *PRESETS), ids=str)
def test_stopping_keeps_the_last_observation_in_step_with_the_env(subject, backend):
    stop = Calling(lambda callback: callback.num_timesteps < 3)
    model = subject.make(backend=backend).learn(99, stop)
    np.testing.assert_array_equal(model._last_obs, stop.locals["new_obs"])


def test_a_rollout_shorter_than_its_buffer_is_not_trained_on(backend):
    model = DUAL_CLIP.make(backend=backend)
    model.n_steps, before = 8, weights(model)
    with pytest.raises(AssertionError):
        model.learn(8)
    assert distance(weights(model), before) == 0
