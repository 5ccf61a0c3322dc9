"""Which backend a model uses, and when it chooses again."""

import gymnasium
import pytest
import torch
from torch import nn

import sb3_ext
from tests.support.algorithms import PRESETS, SUBJECTS, first_layer, without

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_auto_chooses_the_fused_backend_and_says_so(subject, capsys):
    model = subject.make(verbose=1).learn(1)
    assert model.active_backend == "fused"
    assert f"Using the fused backend: {model.backend_reason}" in capsys.readouterr().out


@pytest.mark.parametrize("subject", without(SUBJECTS, *PRESETS), ids=str)
def test_removing_the_obstacle_brings_the_fused_backend_back(subject):
    model = subject.make()
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert model.backend_reason == "there is a hook on all modules"
    assert model.active_backend == "fused"


@pytest.mark.parametrize("subject", without(SUBJECTS, *PRESETS), ids=str)
def test_a_change_made_by_the_env_is_noticed(subject):
    class AddsHook(gymnasium.Wrapper):
        def step(self, action):
            if model.num_timesteps == 5:
                first_layer(model).register_forward_hook(lambda *_: calls.append(model.num_timesteps))
            return self.env.step(action)

    calls, model = [], subject.make(AddsHook(subject.env()))
    model.learn(64)
    assert calls[0] <= 5 + 32


def test_asking_for_the_fused_backend_keeps_a_model_off_the_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    sb3_ext.HuberTD3("MlpPolicy", "Pendulum-v1", backend="fused").save("model")
    loaded = sb3_ext.HuberTD3.load("model", backend="fused")
    assert (loaded.device.type, loaded.active_backend) == ("cpu", "fused")
