"""Which backend a model uses, and when it chooses again."""

import gymnasium
import pytest
import torch
from torch import nn

import sb3_ext
from tests.support.algorithms import DUAL_CLIP, PRESETS, RECURRENT, SUBJECTS, first_layer, without
from tests.support.envs import IMAGE, VECTOR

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


def test_a_fallback_is_logged_once_with_its_cure(caplog):
    model = DUAL_CLIP.make(policy_kwargs={"activation_fn": nn.Softsign}).learn(16).learn(16)
    model.predict(VECTOR.sample())
    assert model.active_backend == "torch"
    assert caplog.messages == [
        "DualClipPPO uses the torch backend, because a layer is a Softsign, which has no fused form. To use the "
        "faster fused backend, use only Linear, LayerNorm, ReLU, Tanh, LeakyReLU, ELU, GELU, SiLU and Mish layers. To "
        "hide this notice, pass backend='torch'."
    ]


def test_nothing_is_logged_where_the_user_can_gain_nothing(caplog):
    images = DUAL_CLIP.make(DUAL_CLIP.env(IMAGE), policy="CnnPolicy")
    asked = DUAL_CLIP.make(backend="torch", policy_kwargs={"activation_fn": nn.Softsign})
    floats = DUAL_CLIP.env(gymnasium.spaces.Box(0, 1, (3, 36, 36)))
    scaled = DUAL_CLIP.make(floats, policy="CnnPolicy", policy_kwargs={"normalize_images": False})
    assert [model.learn(1).active_backend for model in (images, scaled, asked, RECURRENT.make())] == ["torch"] * 4
    assert not caplog.messages


@pytest.mark.parametrize(
    ("options", "is_logged"),
    [({}, True), ({"device": "cpu"}, False), ({"policy_kwargs": {"net_arch": [600, 600]}}, False)],
    ids=["small and chosen by auto", "named", "large"],
)
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_small_mlp_that_auto_put_on_a_gpu_is_logged(options, is_logged, is_loaded, caplog):
    model = DUAL_CLIP.make(**options)
    if is_loaded:
        model.save("model")
        model = DUAL_CLIP.cls.load("model", device=options.get("device", "auto"))
    model.device = torch.device("cuda")  # The choice of backend reads no more than this.
    assert model.backend_reason == "the model is on cuda, not the CPU"
    assert ["pass device='cpu'" in message for message in caplog.messages] == [True] * is_logged


@pytest.mark.parametrize("subject", without(SUBJECTS, *PRESETS), ids=str)
def test_a_further_learn_keeps_the_captured_graphs(subject):
    model = subject.make().learn(16).learn(16)
    engine = model._backend_choice.engine
    assert model.learn(16)._backend_choice.engine is engine


def test_torchs_scheduler_is_named(caplog):
    model = DUAL_CLIP.make()
    torch.optim.lr_scheduler.StepLR(model.policy.optimizer, 1)
    assert model.active_backend == "torch"
    assert "pass a schedule as learning_rate" in caplog.text
