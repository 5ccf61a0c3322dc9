"""Code that a user subclassed or patched is called, on torch if the fused backend would skip it."""

import functools

import pytest
import torch
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from tests.support.algorithms import DUAL_CLIP, HUBER_DDPG, HUBER_TD3, SUBJECTS, VALUE_CLIP, without


@pytest.mark.parametrize("subject", without(SUBJECTS, VALUE_CLIP, HUBER_DDPG), ids=str)
def test_a_subclassed_policy_or_extractor_runs_on_torch(subject):
    policy = type("Mine", (type(subject.make().policy),), {})
    assert "the policy is a Mine" in subject.make(policy=policy).backend_reason
    extractor = {"features_extractor_class": type("Mine", (FlattenExtractor,), {"forward": lambda _, x: 2 * x})}
    assert "Mine.forward does more" in subject.make(policy_kwargs=extractor).backend_reason


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_a_subclassed_loss_is_called(subject):
    name, calls = "_losses" if subject.on_policy else "_update", []
    method = getattr(subject.cls, name)
    mine = type("Mine", (subject.cls,), {name: lambda *given: calls.append(1) or method(*given)})
    assert subject.make(cls=mine).learn(16).backend_reason == f"Mine.{name} is overridden"
    assert calls


def test_an_override_behind_one_of_torchs_decorators_is_called():
    class Mine(DUAL_CLIP.cls):
        @torch.no_grad()
        def _advantages(self, minibatch):
            calls.append(1)
            return -minibatch.advantages

    calls = []
    assert DUAL_CLIP.make(cls=Mine).learn(16).backend_reason == "Mine._advantages is overridden"
    assert calls


@pytest.mark.parametrize("subject", without(SUBJECTS, VALUE_CLIP, HUBER_DDPG), ids=str)
def test_a_patched_class_runs_on_torch(subject, monkeypatch):
    model = subject.make().learn(1)
    monkeypatch.setattr(nn.Linear, "forward", functools.wraps(nn.Linear.forward)(lambda self, inputs: inputs))
    assert model.backend_reason.endswith("Linear.forward is overridden")


def test_a_step_patched_on_an_optimisers_class_is_called(monkeypatch):
    calls, step = [], torch.optim.Adam.step
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: calls.append(1) or step(self))  # torch wraps this.
    assert DUAL_CLIP.make().learn(16).backend_reason == "Adam.step is overridden"
    assert calls


@pytest.mark.parametrize(
    ("subject", "cls", "name", "count"),
    [
        (DUAL_CLIP, RolloutBuffer, "add", 16),
        (DUAL_CLIP, RolloutBuffer, "compute_returns_and_advantage", 1),
        (DUAL_CLIP, RolloutBuffer, "get", 2),
        (HUBER_TD3, ReplayBuffer, "add", 16),
        (HUBER_TD3, ReplayBuffer, "sample", 6),
    ],
    ids=str,
)
def test_a_method_patched_on_a_buffers_class_is_called(subject, cls, name, count, monkeypatch):
    calls, method = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *given, **named: calls.append(1) or method(*given, **named))
    subject.make().learn(16)
    assert len(calls) == count


@pytest.mark.parametrize("subject", without(SUBJECTS, VALUE_CLIP, HUBER_DDPG), ids=str)
def test_float64_runs_on_torch(subject):
    model = subject.make()
    model.policy.double()
    assert "not float32" in model.backend_reason


def test_custom_rollout_buffers_run_on_torch():
    assert "custom Mine" in DUAL_CLIP.make(rollout_buffer_class=type("Mine", (RolloutBuffer,), {})).backend_reason
