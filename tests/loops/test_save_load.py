import json
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import base_class

from sb3_ext import DualClipPPO, HuberSAC, HuberTD3, ReturnNormA2C, ValueClipPPO
from sb3_ext.loops.model_zip import ModelZip
from tests.support.algorithms import (
    DUAL_CLIP,
    HUBER_TD3,
    NORM_A2C,
    SUBJECTS,
    WITH_PARENT,
    assert_identical,
    learned_state,
    weights,
)


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_an_interrupted_save_leaves_the_earlier_file(monkeypatch):
    model = DUAL_CLIP.make()
    model.save("models/agent")
    earlier = Path("models/agent.zip").read_bytes()

    def fail(stream, **_):
        stream.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(base_class, "save_to_zip_file", fail)
    with pytest.raises(KeyboardInterrupt):
        model.save("models/agent")
    assert [path.read_bytes() for path in Path("models").iterdir()] == [earlier]


def test_a_failed_buffer_save_leaves_the_earlier_file():
    model = HUBER_TD3.make()
    model.save_replay_buffer("replay")
    earlier = Path("replay.pkl").read_bytes()
    model.replay_buffer.unpicklable = (number for number in ())
    with pytest.raises(TypeError):
        model.save_replay_buffer("replay")
    assert Path("replay.pkl").read_bytes() == earlier


@pytest.mark.parametrize("subject", WITH_PARENT, ids=str)
def test_a_stock_zip_opens_and_names_the_additions(subject):
    stock = subject.make(cls=subject.parent).learn(32)
    stock.save("stock")
    with pytest.warns(UserWarning, match=f"saved by {subject.parent.__name__}.*now on: {next(iter(subject.off))}="):
        model = subject.cls.load("stock", subject.env())
    assert_identical(learned_state(model), learned_state(stock))
    assert model.learn(16).num_timesteps == 16


@pytest.mark.parametrize("subject", WITH_PARENT, ids=str)
def test_sb3_opens_our_zip(subject):
    model = subject.make().learn(32)
    model.save("ours")
    assert_identical(weights(subject.parent.load("ours", subject.env())), weights(model))


@pytest.mark.parametrize(
    "options",
    [{"n_steps": 2}, {"n_steps": np.int64(2)}, {"n_steps": np.int64(1)}, {"n_steps": 2, "gamma": np.float32(0.9)}],
    ids=str,
)
def test_a_stock_n_step_zip_follows_new_options(options):
    HUBER_TD3.make(cls=HUBER_TD3.parent, **options).save("stock")
    with pytest.warns(UserWarning, match="saved by TD3"):
        buffer = HuberTD3.load("stock", HUBER_TD3.env(), n_steps=4, gamma=0.5).replay_buffer
    assert (buffer.n_steps, buffer.gamma) == (4, 0.5)


def test_a_stock_value_clip_must_be_chosen_between():
    DUAL_CLIP.make(cls=PPO, clip_range_vf=0.3).save("stock")
    with pytest.raises(ValueError, match="value_clip and clip_range_vf"):
        ValueClipPPO.load("stock")
    with pytest.warns(UserWarning, match="value_clip=0.2"):
        assert ValueClipPPO.load("stock", clip_range_vf=None).clip_range_vf is None


def test_another_algorithms_zip_is_refused():
    NORM_A2C.make().save("agent")
    with pytest.raises(ValueError, match="saved by ReturnNormA2C, and DualClipPPO cannot open it"):
        DualClipPPO.load("agent")


def test_load_changes_options():
    DUAL_CLIP.make(value_clip=0.3).save("agent")
    model = DualClipPPO.load("agent", dual_clip=2, learning_rate=0.5)
    assert (model.dual_clip, model.value_clip, model.lr_schedule(1)) == (2, 0.3, 0.5)


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_load_takes_the_policy_kwargs_that_built_the_model_and_no_others(subject):
    given = {"net_arch": [8]}
    subject.cls("MlpPolicy", subject.env(), policy_kwargs=given, **subject.short).save("agent")
    assert subject.cls.load("agent", policy_kwargs=given).policy_kwargs["net_arch"] == [8]
    for other in ({}, {"net_arch": [9]}, {**given, "optimizer_class": torch.optim.SGD}):
        with pytest.raises(ValueError, match="policy_kwargs cannot be changed"):
            subject.cls.load("agent", policy_kwargs=other)


@pytest.mark.parametrize("reset", [False, True])
def test_load_changes_the_statistics_window(reset):
    DUAL_CLIP.make().learn(16).save("agent")
    model = DualClipPPO.load("agent", DUAL_CLIP.env(), stats_window_size=2).learn(32, reset_num_timesteps=reset)
    assert len(model.ep_info_buffer) == 2


def test_load_refuses_to_switch_gsde():
    DUAL_CLIP.make(HUBER_TD3.env()).save("agent")
    assert not DualClipPPO.load("agent", use_sde=False).use_sde
    with pytest.raises(ValueError, match="use_sde cannot be changed"):
        DualClipPPO.load("agent", use_sde=True)


@pytest.mark.parametrize("option", [{"use_rms_prop": False}, {"rms_prop_eps": 0.1}])
def test_load_refuses_options_that_only_chose_the_optimiser(option):
    NORM_A2C.make().save("agent")
    with pytest.raises(ValueError, match=f"{next(iter(option))} cannot be changed"):
        ReturnNormA2C.load("agent", **option)


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_load_leaves_the_callers_generators_alone(subject):
    def draws(load):
        random.seed(3), np.random.seed(3), torch.manual_seed(3)
        if load:
            subject.cls.load("agent")
        return random.random(), np.random.rand(), torch.rand(1).item()

    subject.make(seed=7).save("agent")
    assert draws(load=True) == draws(load=False)


@pytest.mark.parametrize(
    ("cls", "options", "version"),
    [
        (DualClipPPO, {"normalize_returns": True}, 1),
        (HuberTD3, {"prioritized_replay": True, "policy_delay": 3}, 1),
        (DualClipPPO, {"normalize_actions": True}, 2),
        (DualClipPPO, {"normalize_observations": True}, 2),
        (HuberTD3, {"layer_norm": True}, 2),
        (HuberTD3, {"normalize_returns": True}, 2),
        (HuberTD3, {"prioritized_replay": "loss-adjusted"}, 2),
        (HuberSAC, {"policy_delay": 2}, 2),
    ],
)
def test_the_format_is_1_unless_the_first_release_would_ignore_an_option(cls, options, version):
    cls("MlpPolicy", "Pendulum-v1", **options).save("model")
    assert ModelZip.read("model.zip").entries["_sb3_ext"]["format"] == version


@pytest.mark.parametrize("option", ["normalize_actions", "normalize_observations", "layer_norm"])
def test_sb3_cannot_open_a_policy_that_it_would_run_wrongly(option):
    DualClipPPO("MlpPolicy", "Pendulum-v1", **{option: True}).save("model")
    with pytest.raises(RuntimeError, match="Unexpected key"):
        PPO.load("model")


def test_a_newer_format_is_refused():
    DUAL_CLIP.make().save("agent")
    rewrite("agent.zip", "data", lambda text: json.dumps(json.loads(text) | {"_sb3_ext": {"format": 99}}))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        DualClipPPO.load("agent")


def test_a_newer_buffer_format_is_refused(monkeypatch):
    buffer = HUBER_TD3.make(n_steps=2).replay_buffer
    with monkeypatch.context() as patch:
        patch.setattr("sb3_ext.buffers.reset_steps.FORMAT_WITHOUT", 99)
        saved = pickle.dumps(buffer)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        pickle.loads(saved)


def test_bytecode_from_another_python_is_refused_until_it_is_supplied():
    DUAL_CLIP.make(learning_rate=lambda left: left / 100).save("agent")
    rewrite("agent.zip", "system_info.txt", lambda _: "- Python: 3.8.1")
    with pytest.raises(ValueError, match=r"Python 3\.8.*learning_rate.*custom_objects"):
        DualClipPPO.load("agent")
    assert DualClipPPO.load("agent", custom_objects={"learning_rate": 0.1}).lr_schedule(1) == 0.1


def test_a_damaged_file_is_named():
    Path("agent.zip").write_text("not a zip")
    with pytest.raises(ValueError, match=r"agent\.zip is not a saved model"):
        DualClipPPO.load("agent")


@pytest.mark.quick
@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize(("saved", "loaded"), [("agent", "agent"), ("lr0.05", "lr0.05{}"), ("lr0.05{}", "lr0.05")])
def test_a_file_is_found_by_the_name_that_it_was_saved_under(saved, loaded, kind):
    Path("agent").mkdir()
    model, other = HUBER_TD3.make().learn(12), HUBER_TD3.make(seed=1)
    model.save(saved.format(".zip"))
    assert_identical(weights(HuberTD3.load(kind(loaded.format(".zip")))), weights(model))
    other.set_parameters(kind(loaded.format(".zip")))
    assert_identical(weights(other), weights(model))
    model.save_replay_buffer(saved.format(".pkl"))
    other.load_replay_buffer(kind(loaded.format(".pkl")))
    assert other.replay_buffer.size() == 12


@pytest.mark.quick
def test_a_missing_file_and_a_folder_are_named():
    with pytest.raises(FileNotFoundError, match=r"'agent\.zip'"):
        DualClipPPO.load("agent.zip")
    Path("agent").mkdir()
    with pytest.raises(IsADirectoryError, match=r"Agent\.load"):
        DualClipPPO.load("agent")
