"""A user's features extractor is fused only if its ``forward`` provably does no more than apply its layers."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from tests.support.algorithms import (
    ACTOR_CRITICS,
    DUAL_CLIP,
    HUBER_SAC,
    HUBER_TD3,
    Calling,
    assert_agree,
    learned_state,
)
from tests.support.envs import MIXED, VECTOR

pytestmark = pytest.mark.quick
SCALE = 2


class Base(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)
        self.first, self.second = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3)), nn.Tanh()
        self.calls, self.function = 0, torch.sin


def with_forward(body, decorator=""):
    names = {"torch": torch, "Base": Base, "SCALE": SCALE}
    exec(f"class Mine(Base):\n {decorator}\n def forward(self, x):\n  {body}", names)
    return names["Mine"]


def make(extractor, env=None, subject=DUAL_CLIP, **options):
    networks = {"features_extractor_class": extractor, "optimizer_kwargs": {"eps": 1e-3}}
    return subject.make(env, policy_kwargs=networks, **options)


@pytest.mark.parametrize(
    "body",
    [
        "return self.first(x)",
        "'A docstring.'; return self.second(self.first(x))",
        "y = self.second(x); x = self.first(y); return self.second(x)",
    ],
)
def test_a_chain_of_submodules_is_fused(body):
    ours, theirs = (make(with_forward(body), backend=each).learn(32) for each in ("fused", "torch"))
    assert_agree(learned_state(ours), learned_state(theirs))


@pytest.mark.parametrize(
    "body",
    [
        "return self.first(x) + x",
        "return self.first(x * SCALE)",
        "return self.first(x / 2)",
        "return torch.relu(self.first(x))",
        "return self.function(self.first(x))",
        "return self.first(x).detach()",
        "return self.first(x) if self.training else self.second(self.first(x))",
        "self.calls += 1; return self.first(x)",
        "print(end=''); return self.first(x)",
        "self.second(x); return self.first(x)",
        "y = self.first(x); self.second(y); return y",
        "return self.first[0](x)",
        "return self.first(x).second",
        "return self.first(x, x)",
        "return self.first",
    ],
)
def test_anything_else_stays_on_torch(body):
    assert make(with_forward(body)).backend_reason == "Mine.forward does more than apply the extractor's layers in turn"


@pytest.mark.parametrize("decorator", ["@torch.no_grad()", "@staticmethod"])
def test_a_decorated_forward_stays_on_torch(decorator):
    assert "does more than" in make(with_forward("return self.first(x)", decorator)).backend_reason


@pytest.mark.parametrize("name", ["__call__", "_call_impl", "train", "__getattr__", "parameters"])
def test_an_override_of_what_torch_calls_stays_on_torch(name):
    method = getattr(nn.Module, name)
    mine = type("Mine", (with_forward("return self.first(x)"),), {name: lambda *given: method(*given)})
    assert make(mine).backend_reason == f"Mine.{name} is overridden"


def test_a_forward_that_is_replaced_during_training_is_called():
    def replace(callback):
        if callback.num_timesteps == 5:
            extractor = callback.model.policy.features_extractor
            extractor.forward = lambda x: calls.append(1) or extractor.first(x)

    calls = []
    model = make(with_forward("return self.first(x)")).learn(16, Calling(replace))
    assert len(calls) > 11
    assert model.backend_reason == "Mine.forward is overridden"


def sequential(*layers, width=3):
    class Mine(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, width)
            self.net = nn.Sequential(*(make_layer() for make_layer in layers))

        def forward(self, observations):
            return self.net(observations)

    return Mine


@pytest.mark.parametrize(
    ("space", "layers", "reason"),
    [
        (VECTOR, [lambda: nn.Linear(3, 3), nn.Dropout], "a layer is a Dropout"),
        (VECTOR, [lambda: nn.ReLU(inplace=True)], "in-place activation"),
        (VECTOR, [lambda: nn.Flatten(0)], "does not flatten each whole observation"),
        (spaces.Box(-1, 1, (1, 3)), [lambda: nn.Linear(3, 3), nn.Flatten], "does not flatten the observations first"),
        (spaces.Discrete(3), [lambda: nn.Linear(3, 3)], "does not flatten the observations first"),
        (spaces.Box(-1, 1, ()), [nn.Flatten, lambda: nn.Linear(1, 3)], "given single numbers"),
        (MIXED, [lambda: nn.Linear(3, 3)], "the extractor is a Mine"),
    ],
)
def test_other_layers_and_shapes_stay_on_torch(space, layers, reason):
    assert reason in make(sequential(*layers), DUAL_CLIP.env(space)).backend_reason


def test_unused_and_repeated_layers_stay_on_torch():
    for body in ("return self.second(x)", "return self.first(self.first(x))"):
        assert "exactly once" in make(with_forward(body)).backend_reason


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_TD3], ids=str)
@pytest.mark.parametrize(
    "space", [spaces.Box(-1, 1, (2, 3)), spaces.Discrete(6), spaces.MultiDiscrete([2, 4])], ids=str
)
def test_flattened_observations(subject, space):
    extractor = sequential(nn.Flatten, lambda: nn.Linear(6, 3, bias=False), lambda: nn.ReLU(inplace=True), nn.Identity)
    ours, theirs = (make(extractor, subject.env(space), subject, backend=each).learn(32) for each in ("fused", "torch"))
    assert_agree(learned_state(ours), learned_state(theirs))
    observation = space.sample()
    np.testing.assert_allclose(
        *(each.predict(observation, deterministic=True)[0] for each in (ours, theirs)), atol=1e-5
    )


@pytest.mark.parametrize("subject", ACTOR_CRITICS, ids=str)
@pytest.mark.parametrize("is_shared", [False, True])
def test_one_encoder_in_every_network_stays_on_torch(subject, is_shared):
    encoder = nn.Linear(3, 3)
    networks = {"features_extractor_class": sequential(lambda: encoder), "share_features_extractor": is_shared}
    reason = subject.make(policy_kwargs=networks).backend_reason
    assert reason == (
        "a target network shares weights with its source" if is_shared else "two optimisers train the same weights"
    )


def test_a_critic_that_also_trains_the_actors_extractor_stays_on_torch():
    networks = {"features_extractor_class": sequential(lambda: nn.Linear(3, 3)), "share_features_extractor": True}
    critic = (model := HUBER_SAC.make(policy_kwargs=networks)).critic
    critic.share_features_extractor, critic.optimizer = False, torch.optim.Adam(critic.parameters())
    assert model.backend_reason == "two optimisers train the same weights"
