"""A policy can be copied and exported on its own, straight after training."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.support.algorithms import (
    DQFD,
    DUAL_CLIP,
    EVERY_CLASS,
    HUBER_SAC,
    NORM_A2C,
    PRESETS,
    VALUE_SAC,
    WITH_MEMORY,
    Calling,
    without,
)
from tests.support.envs import TORQUE

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("subject", "actions", "options"),
    [
        *((subject, None, {}) for subject in EVERY_CLASS),
        (DUAL_CLIP, spaces.MultiDiscrete([2, 3]), {}),
        *((subject, TORQUE, {"use_sde": True}) for subject in (NORM_A2C, HUBER_SAC, VALUE_SAC)),
    ],
    ids=str,
)
def test_a_policy_can_be_copied_during_and_after_learn(subject, actions, options):
    model = subject.make(subject.env(action_space=actions), backend="torch", **options)
    duplicate = copy.deepcopy(model.learn(16, Calling(rollout_end=lambda _: copy.deepcopy(model.policy))).policy)
    assert np.array_equal(*(each.predict(OBSERVATIONS, deterministic=True)[0] for each in (model, duplicate)))


class Greedy(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observations):
        return self.policy._predict(observations, deterministic=True)


@pytest.mark.parametrize("subject", without(EVERY_CLASS, *PRESETS[:2], DQFD, *WITH_MEMORY), ids=str)
def test_a_policy_can_be_exported(subject, monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)  # SB3's own policies need this.
    policy, observations = Greedy(subject.make().learn(16).policy).eval(), torch.as_tensor(OBSERVATIONS)
    exported = torch.export.export(policy, (torch.zeros_like(observations),)).module()
    torch.testing.assert_close(exported(observations), policy(observations))
