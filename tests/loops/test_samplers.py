"""Loss-adjusted priorities."""

import numpy as np
import pytest

from tests.support.algorithms import (
    CATEGORICAL,
    EVERY_CLASS,
    HUBER_TD3,
    RAINBOW,
    linear_layers,
    logs,
    set_output,
    without,
)
from tests.support.envs import TORQUE, Steady

pytestmark = pytest.mark.quick
LAP = {"prioritized_replay": "loss-adjusted"}
WITH_HUBER = [subject for subject in without(EVERY_CLASS, CATEGORICAL, RAINBOW) if not subject.on_policy]


@pytest.mark.parametrize("delta", [1.0, 0.1, 10.0])
def test_worked_values(delta, backend):
    """The first critic is 0, and the second lies between that and each target, so the first errs most."""
    rewards = iter(delta * np.array([0.2, 1, 32]))
    env = Steady(TORQUE, lambda _: next(rewards), length=1, terminates=True)
    options = {"huber_delta": delta, "prioritized_replay_alpha": 0.4, "learning_rate": 0, "batch_size": 600}
    model = HUBER_TD3.make(env, backend=backend, **options, **LAP).learn(3)
    for critic, value in zip(model.critic.q_networks, (0.0, 0.2 * delta), strict=True):
        set_output(linear_layers(critic)[-1], [value])
    model.train(2)
    np.testing.assert_allclose(model.replay_buffer._priorities.values, [1, 1, 4], rtol=1e-6)
    # Each stratum holds one sample, so the shares are exact. Importance weights would make this loss far smaller.
    first, second = [0.02, 0.5, 31.5], [0, 0.32, 31.3]
    model.train(1)
    assert logs(model)["train/critic_loss"] == pytest.approx(delta**2 * np.add(first, second) @ [1, 1, 4] / 6, rel=1e-4)


@pytest.mark.parametrize("subject", WITH_HUBER, ids=str)
def test_errors_below_the_threshold_are_sampled_evenly_and_nothing_is_weighted(subject):
    even, uneven = (subject.make(huber_delta=delta, **LAP).learn(40) for delta in (1e6, 0.01))
    assert set(even.replay_buffer._priorities.values) <= {0, 1}
    assert len(set(uneven.replay_buffer._priorities.values)) > 5
    drawn = uneven._sampler.draw(16)
    assert set(getattr(drawn, "one_step", getattr(drawn, "steps", drawn)).weights) == {1}
    uneven.save("model")
    assert subject.cls.load("model").prioritized_replay == "loss-adjusted"


@pytest.mark.parametrize("subject", [*WITH_HUBER, CATEGORICAL, RAINBOW], ids=str)
def test_it_is_refused_without_a_huber_loss(subject):
    cure = "Set huber_delta" if subject in WITH_HUBER else f"{subject} has none"
    with pytest.raises(ValueError, match=f"needs a Huber loss.*{cure}"):
        subject.make(**LAP, **({"huber_delta": None} if subject in WITH_HUBER else {}))


def test_another_word_is_refused():
    with pytest.raises(ValueError, match="must be True, False or 'loss-adjusted'; got 'lap'"):
        HUBER_TD3.make(prioritized_replay="lap")
