"""A model is published only if it can be built again from its bundle."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import wrappers

from sb3_ext import UsageError
from sb3_ext.hub.export import specs
from sb3_ext.hub.export.bundling import build_bundle
from tests.support import registered
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import push, short_envs, small_model, small_run

pytestmark = pytest.mark.usefixtures("server", "_no_curves")


@pytest.mark.parametrize(
    "space", [gym.spaces.Box(-sys.float_info.max, sys.float_info.max, (3,), np.float64), gym.spaces.MultiBinary([3])]
)
def test_a_space_that_is_written_unusually_is_no_obstacle(space):
    env = wrappers.TransformObservation(gym.make("Pendulum-v1"), np.sign, space)
    model = sb3.A2C("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [4]})
    agent = build_bundle(specs.from_model(model, "Pendulum-v1"), "It").agent
    assert_identical(weights(agent.model), weights(model))


def _with_swapped_layer():
    model = small_model(cls=sb3.PPO)
    model.policy.mlp_extractor.policy_net[1] = torch.nn.ReLU()
    return model


def _with_nan():
    model = small_model()
    model.policy.log_std.data[0] = np.nan
    return model


class _Contrary(sb3.PPO):
    def predict(self, *arguments, **options):
        return -super().predict(*arguments, **options)[0], None


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (_with_swapped_layer, "gives other actions when it is rebuilt"),
        (_with_nan, "NaN or infinite"),
        (lambda: small_model(cls=_Contrary), "has its own predict"),
        (
            lambda: small_model(gym.vector.SyncVectorEnv([registered.Paying])),
            "cannot be read back unless they have an id",
        ),
        (lambda: small_model(short_envs(wrapper_class=wrappers.NormalizeObservation)), "Normalise with VecNormalize"),
        (lambda: small_model(wrappers.TransformReward(gym.make("CartPole-v1"), abs)), "only a pickle could hold"),
        (
            lambda: small_run("tests.support.registered:Paying-v0", env_kwargs={"note": None, "fails_at": {1: 2}}),
            "must be text",
        ),
        (lambda: 7, "got int"),
    ],
)
def test_what_could_not_be_rebuilt_is_not_published(server, make, message):
    with pytest.raises(UsageError, match=message):
        push(make())
    assert not server.requests
