"""``HuberTD3``: its target and its delayed updates."""

import pytest
import torch
from gymnasium import spaces

from tests.support.algorithms import HUBER_TD3, logs, set_last_output, weights
from tests.support.envs import Steady

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("length", "terminates", "n_steps", "target"),
    [(1, False, 1, 2 + 0.5 * 6), (1, True, 1, 2), (1, False, 3, 2 + 0.5 * 6), (1, True, 3, 2)],
)
@pytest.mark.parametrize("huber_delta", [None, 1.0])
def test_it_bootstraps_through_time_limits_from_the_smaller_target(
    backend, length, terminates, n_steps, target, huber_delta
):
    env = Steady(spaces.Box(-1, 1), 2.0, length, terminates)
    model = HUBER_TD3.make(env, backend=backend, gamma=0.5, n_steps=n_steps, huber_delta=huber_delta)
    for networks, values in ((model.critic_target, (9.0, 6.0)), (model.critic, (0.0, 0.0))):
        for network, value in zip(networks.q_networks, values, strict=True):
            set_last_output(network, [value])
    model.learn(11, log_interval=None)
    assert logs(model)["train/critic_loss"] == pytest.approx(2 * (target**2 if huber_delta is None else target - 0.5))


def test_the_delay_counts_gradient_steps_and_is_saved(backend):
    def moved(model):
        before = weights(model)
        model.train(1, 8)
        return {name.split(".")[0] for name, tensor in weights(model).items() if not torch.equal(tensor, before[name])}

    model = HUBER_TD3.make(backend=backend, policy_delay=3).learn(10)
    assert [moved(model), moved(model)] == [{"critic"}, {"critic"}]
    model.save("agent")
    loaded = HUBER_TD3.cls.load("agent", HUBER_TD3.env(), backend=backend).learn(10)
    assert moved(loaded) == {"actor", "actor_target", "critic", "critic_target"}
