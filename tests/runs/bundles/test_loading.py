"""Building a model from a bundle's files."""

import tracemalloc

import pytest
import safetensors.torch
import stable_baselines3 as sb3
import torch

import sb3_ext
from sb3_ext import Agent, hub, runs
from sb3_ext.runs.bundles.manifest import MANIFEST, WEIGHTS
from tests.support.hub import REPO, actions_of, edited, push, short_envs, train_further

pytestmark = pytest.mark.usefixtures("server", "_no_curves")


def _with_tensors(files, change):
    change(tensors := safetensors.torch.load(files[WEIGHTS]))
    return edited(files, weights=safetensors.torch.save(tensors))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: files | {WEIGHTS: files[WEIGHTS][:-1] + b"?"}, "does not have the checksum"),
        (lambda files: {MANIFEST: files[MANIFEST]}, "is damaged"),
        (lambda files: files | {MANIFEST: files[MANIFEST][:99]}, "not JSON"),
        (lambda files: files | {MANIFEST: b"[" * 10**5}, "not JSON"),
        (lambda files: edited(files, weights=files["model.zip"]), "not a safetensors file"),
        (lambda files: _with_tensors(files, lambda tensors: tensors.pop("policy/log_std")), "lacks policy/log_std"),
        (lambda files: _with_tensors(files, lambda tensors: tensors.update(x=torch.ones(1))), "no place for 'x'"),
        (
            lambda files: _with_tensors(files, lambda each: each.update({"policy.optimizer/1/exp_avg": torch.ones(1)})),
            "needs",
        ),
        (lambda files: edited(files, policy_kwargs={"net_arch": [9]}), "does not fit its model"),
    ],
)
def test_a_damaged_bundle_is_refused(bundle, refused, spoil, message):
    refused(spoil(bundle), message)


@pytest.mark.parametrize("cls", [sb3.DQN, sb3_ext.Rainbow])
def test_loading_builds_no_replay_buffer_and_training_builds_the_whole(cls):
    options = {"buffer_size": 2_000_000, "learning_starts": 0, "policy_kwargs": {"net_arch": [4]}}
    push(cls("MlpPolicy", short_envs("CartPole-v1"), **options))
    actions_of(hub.pull(REPO))
    tracemalloc.start()
    try:
        actions_of(agent := hub.pull(REPO))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000  # Less than a byte for each transition.
    finally:
        tracemalloc.stop()
    assert train_further(agent)
    assert agent.model.replay_buffer.buffer_size == 2_000_000


def test_a_run_of_a_stock_class_opens_with_no_replay_buffer():
    overrides = {"buffer_size": 1000, "policy_kwargs.net_arch": [4], "eval_freq": 0}
    model = Agent.load(runs.train("dqn", "CartPole-v1", overrides=overrides, timesteps=4, seed=0)).model
    assert not isinstance(model.replay_buffer, sb3.common.buffers.BaseBuffer)
    assert model.replay_buffer.buffer_size == 1000
