"""``HuberSAC``, and what it shares with ``ValueSAC``."""

import pytest

from tests.support.algorithms import HUBER_SAC, VALUE_SAC, distance, learned_state, logs, weights

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("subject", "target"), [(HUBER_SAC, "critic_target"), (VALUE_SAC, "value_target")], ids=str)
def test_the_target_interval_counts_updates_across_calls(subject, target, backend):
    model, moved = subject.make(backend=backend, target_update_interval=3).learn(10), []
    for _ in range(6):
        before = {name: tensor for name, tensor in weights(model).items() if name.startswith(target)}
        model.train(1)
        moved.append(distance(before, weights(model)) > 0)
    assert moved == [False, False, True] * 2


def test_policy_delay_holds_back_the_actor_and_the_temperature_alone(backend):
    model, moved = HUBER_SAC.make(backend=backend, policy_delay=3).learn(10), []
    for _ in range(6):
        before = learned_state(model)
        model.train(1)
        changed = {name for name, value in learned_state(model).items() if not value.equal(before.get(name, value))}
        parts = ("policy.actor.", "log_ent_coef", "policy.critic.", "policy.critic_target.")
        moved.append([any(name.startswith(part) for name in changed) for part in parts])
    assert moved == [[False, False, True, True], [False, False, True, True], [True] * 4] * 2


def test_huber_sac_keeps_sb3s_layout_for_a_fixed_temperature():
    HUBER_SAC.make(ent_coef=0.2).learn(12).save("agent")
    assert HUBER_SAC.parent.load("agent").ent_coef == 0.2
    assert (
        logs(HUBER_SAC.cls.load("agent", HUBER_SAC.env(), ent_coef=0.5).learn(12, log_interval=None))["train/ent_coef"]
        == 0.5
    )
    with pytest.raises(ValueError, match="cannot change between learned and fixed"):
        HUBER_SAC.cls.load("agent", ent_coef="auto")
