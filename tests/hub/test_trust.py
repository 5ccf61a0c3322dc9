"""Nothing in a repo is run, and nothing in its manifest is taken on faith."""

import copy
import json
import pickle
import re
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors.torch
import stable_baselines3 as sb3
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sb3_ext import Agent, Rainbow, UsageError, hub
from sb3_ext.config.imports import find_class
from sb3_ext.runs.bundles import allowed
from sb3_ext.runs.bundles.manifest import MANIFEST, MOST_MANIFEST_BYTES, WEIGHTS, parse_manifest
from tests.support import ROOT, registered
from tests.support.hub import (
    REPO,
    OwnPolicy,
    Squeeze,
    actions_of,
    edited,
    files_in,
    push,
    short_envs,
    small_model,
    small_run,
)

pytestmark = pytest.mark.usefixtures("server", "_no_curves")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    model = small_model(sb3.common.vec_env.VecNormalize(short_envs()))
    return files_in(push(model, dry_run=tmp_path_factory.mktemp("bundle")))


@pytest.fixture(scope="module")
def off_policy_bundle(tmp_path_factory):
    model = Rainbow("MlpPolicy", short_envs("CartPole-v1"), policy_kwargs={"net_arch": [4]})
    return files_in(push(model, dry_run=tmp_path_factory.mktemp("bundle")))


def as_folder(files):
    Path("folder").mkdir(exist_ok=True)
    for name, content in files.items():
        Path("folder", name).write_bytes(content)
    return "folder"


@pytest.fixture
def refused(server):
    """Checks that a pull and a folder are both refused with the message, and that the pull writes nothing."""

    def check(files, message):
        server.create(REPO, files)
        for opening in (lambda: hub.pull(REPO, out="pulled"), lambda: Agent.load(as_folder(files))):
            with pytest.raises(UsageError, match=message):
                opening()
        assert [path.name for path in Path().iterdir() if path.name != "path"] == ["folder"]

    return check


@pytest.fixture
def _stranger(monkeypatch):
    """An installed module, which must not be imported."""
    Path("path").mkdir()
    Path("path/stranger.py").write_text("raise SystemExit('The module was imported')")
    monkeypatch.syspath_prepend("path")


@pytest.mark.usefixtures("_stranger")
@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"policy": "stranger.Policy"}, "the class stranger.Policy"),
        ({"env_wrapper": "stranger.Wrapper"}, "the class stranger.Wrapper"),
        ({"vec_env_wrapper": [{"stranger.VecNormalize": {}}]}, "the class stranger.VecNormalize"),
        ({"rollout_buffer_class": "stranger.Buffer"}, "the class stranger.Buffer"),
        ({"policy_kwargs": {"activation_fn": "builtins.exit"}}, "the class builtins.exit"),
        ({"policy_kwargs": {"activation_fn": "torch.hub.ReLU"}}, "the class torch.hub.ReLU"),
        ({"policy_kwargs": {"optimizer_class": "torch.load"}}, "the class torch.load"),
        ({"policy_kwargs": {"features_extractor_kwargs": {"a": {"b_fn": "stranger.f"}}}}, "the class stranger.f"),
        ({"policy_kwargs": "__import__('stranger')"}, "policy_kwargs cannot be"),
        ({"normalize": "__import__('stranger')"}, "normalize cannot be"),
        ({"learning_rate": "__import__('stranger')"}, "learning_rate must be"),
        ({"env_wrapper": "torch.nn.ReLU"}, "the class torch.nn.ReLU"),
        ({"env_wrapper": {"gymnasium.wrappers.RecordVideo": {"video_folder": "made"}}}, "RecordVideo"),
        ({"vec_env_wrapper": {"stable_baselines3.common.vec_env.VecMonitor": {"filename": "made"}}}, "filename='made'"),
        ({"monitor_kwargs": {"filename": "made"}}, "filename='made'"),
        ({"env_kwargs": {"xml_file": "../secret.xml"}}, "xml_file="),
        ({"env_kwargs": {"render_mode": "human"}}, "render_mode='human'"),
        ({"tensorboard_log": "made"}, "no setting 'tensorboard_log'"),
        ({"policy": "stranger.\x1b[2J"}, re.escape(r"'stranger.\x1b[2J'")),
    ],
)
def test_a_config_reaches_only_what_is_on_the_list(bundle, refused, config, message):
    refused(edited(bundle, **config), message)


@pytest.mark.usefixtures("_stranger")
@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("env", "stranger:Pendulum-v1", "the env stranger:Pendulum-v1"),
        ("env", "ale_py:stranger:Pendulum-v1", "the env ale_py:stranger"),
        ("env", "GymV26Environment-v0", "the env GymV26Environment-v0"),
        ("env", "Paying-v0", "the env Paying-v0"),
        ("env", "Absent-v0", "Absent-v0, which is not registered here"),
        ("algorithm", "stranger.Algorithm", "There is no algorithm"),
        ("schedules", {"policy_kwargs": [1, 2]}, "takes no schedule"),
        ("format", 2, "bundle format 2. Upgrade sb3-ext to open it: this version reads up to 1"),
        ("format", "1", "does not give its format"),
        ("files", {}, "does not list model.safetensors"),
        ("progress", {"timesteps": -1}, "progress.timesteps"),
        ("normalization", {"observations": [], "returns": {"mean": 0, "var": -1, "count": 1}}, "var not negative"),
    ],
)
def test_a_manifest_is_checked(bundle, refused, field, value, message):
    refused(edited(bundle, lambda manifest: manifest.update({field: value})), message)


def test_an_option_of_a_later_release_points_to_it(bundle, refused):
    later = edited(bundle, lambda manifest: manifest["versions"].update({"sb3-ext": "9.0"}), new_option=1)
    refused(later, r"no setting 'new_option'.* It was written with sb3-ext 9\.0")


@pytest.mark.parametrize("name", ["../out", "/tmp/out", r"..\out", "C:out", "a/b", "..", "", "out\n"])
def test_a_path_that_leaves_the_folder_is_refused(bundle, refused, server, name):
    refused(
        edited(bundle, lambda manifest: manifest["files"].update({name: manifest["files"][WEIGHTS]})), "not a file in"
    )
    assert not server.count(WEIGHTS)


def _space(name, **fields):
    return {"change": lambda manifest: manifest[name].update(fields)}


@pytest.mark.parametrize(
    ("is_off_policy", "changes", "message"),
    [
        (False, {"policy_kwargs": {"net_arch": [10**5, 10**5]}}, "far larger than its weights"),
        (False, {"policy_kwargs": {"net_arch": [1] * 5000}}, "far larger than its weights"),
        (False, {"n_steps": 10**12}, "n_steps=1000000000000"),
        (False, {"n_steps": 2**20, "n_envs": 1000}, "a rollout of more than"),
        (False, {"n_envs": 10**9}, "n_envs"),
        (False, {"frame_stack": 999}, "a stack of more than"),
        (False, {"env_kwargs": {"width": 10**6}}, "width=1000000"),
        (False, {"env_kwargs": {"desc": ["S" * 200_000]}}, "larger than 128 KiB"),
        (False, _space("observation_space", shape=[10**5, 10**5], low=0, high=1), "16,777,216 numbers at most"),
        (False, {"change": lambda manifest: manifest["files"][WEIGHTS].update(size=10**15)}, "size"),
        (True, {"n_atoms": 10**9}, "far larger than its weights"),
        (True, {"buffer_size": 10**13}, "buffer_size=10000000000000"),
        (True, _space("action_space", n=2**24), "far larger than its weights"),
    ],
)
def test_absurd_sizes_are_refused_before_they_are_allocated(
    bundle, off_policy_bundle, refused, is_off_policy, changes, message
):
    files = edited(off_policy_bundle if is_off_policy else bundle, **changes)
    tracemalloc.start()
    try:
        refused(files, message)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_huge_manifest_is_not_downloaded(bundle, refused, server):
    refused(bundle | {MANIFEST: b" " * (MOST_MANIFEST_BYTES + 1)}, "may have 33,554,432|larger than 32 MiB")
    assert not server.count("/resolve/")


def _with_tensors(files, change):
    change(tensors := safetensors.torch.load(files[WEIGHTS]))
    return edited(files, weights=safetensors.torch.save(tensors))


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


@pytest.mark.usefixtures("_stranger")
def test_opening_playing_and_training_unpickle_nothing_and_read_only_the_manifest(bundle, server, monkeypatch, caplog):
    as_run = {"run.json": b'{"format": 1, "status": "finished"}', "config.yml": b"Pendulum-v1: {policy: stranger.P}"}
    server.create(REPO, files := edited(bundle | as_run, callback="stranger.Callback"))
    for module, name in (
        (pickle, "load"),
        (pickle, "loads"),
        (torch, "load"),
        (sb3.common.save_util.cloudpickle, "loads"),
    ):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("Something was unpickled"))
    for agent in (hub.pull(REPO, out="pulled"), Agent.load("pulled"), Agent.load(as_folder(files))):
        assert agent.evaluate(1).lengths == (len(actions_of(agent)),)
        agent.model.set_env(agent.make_vec_env(training=True))
        agent.model.learn(16)
    assert "callbacks, which are left out: stranger.Callback" in caplog.text
    assert "stranger" not in Path("pulled/config.yml").read_text()
    assert "stranger" not in sys.modules


def test_an_authors_classes_are_named_and_then_passed_in_or_trusted(command):
    own = {"policy": OwnPolicy, "policy_kwargs": {"features_extractor_class": Squeeze}, "env_kwargs": {"note": ""}}
    push(
        small_run(
            "tests.support.registered:Paying-v0", env_wrapper={"tests.support.registered.Scaled": {"by": 2}}, **own
        )
    )
    expected, classes = actions_of(Agent.load("run")), [OwnPolicy, Squeeze, registered.Scaled, registered.Paying]
    message = command(f"pull {REPO}", status=2).err
    assert all(
        part in message for part in ("classes=[...]", "--trust-remote-code", *(each.__name__ for each in classes))
    )

    assert actions_of(hub.pull(REPO, classes=classes, out="pulled")) == expected
    for absent in classes:
        with pytest.raises(UsageError, match=rf"default: the \w+ [\w.:]+{absent.__name__}(-v0)?\. "):
            Agent.load("pulled", classes=[each for each in classes if each is not absent])
    assert actions_of(Agent.load("pulled", classes=classes)) == expected
    assert actions_of(hub.pull(REPO, trust_remote_code=True)) == expected
    for source in ("pulled", REPO):
        assert "--trust-remote-code" in command(f"evaluate {source}", status=2).err
        assert "Mean reward 5.00" in command(f"evaluate {source} --episodes 1 --trust-remote-code").out


def test_a_pulled_config_names_the_callers_classes_and_not_the_repos_modules(bundle, server):
    named = {"policy": "stranger.OwnPolicy", "env_wrapper": {"stranger.Scaled": {"by": 2}}}
    named |= {"callback": "stranger.Annealing", "rollout_buffer_class": "stranger.RolloutBuffer"}
    server.create(REPO, edited(bundle, **named))
    classes = [OwnPolicy, registered.Scaled, registered.Annealing, sb3.common.buffers.RolloutBuffer]
    hub.pull(REPO, classes=classes, out="pulled")
    text = Path("pulled/config.yml").read_text()
    assert "stranger" not in text
    assert all(f"{each.__module__}.{each.__name__}" in text for each in classes)


@pytest.mark.parametrize("trust", [{"trust_remote_code": "false"}, {"classes": ["stranger.Policy"]}])
def test_trust_is_not_given_by_accident(trust):
    with pytest.raises(UsageError, match=r"True or False|the classes themselves"):
        hub.pull(REPO, **trust)


def test_every_class_on_the_list_exists_and_is_in_the_manual():
    manual = (ROOT / "docs/hub.md").read_text()
    for key, modules in allowed.CLASSES.items():
        for module, name in ((module, name) for module, names in modules.items() for name in names.split()):
            defined_in = find_class(path := f"{module}.{name}").__module__
            assert allowed.allowed_path(key, path) == allowed.allowed_path(key, f"{defined_in}.{name}") == path
            assert f"`{name}`" in manual


_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.sampled_from([10**30, -1e300])
    | st.floats()
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


def _places(value, keys=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*keys, key)
        yield from _places(item, (*keys, key))


@settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.booleans(), _JSON)
def test_any_change_to_a_manifest_loads_or_gives_a_message(bundle, off_policy_bundle, data, is_off_policy, value):
    files = off_policy_bundle if is_off_policy else bundle
    holder = manifest = json.loads(files[MANIFEST])
    *parents, last = data.draw(st.sampled_from(list(_places(manifest))))
    for key in parents:
        holder = holder[key]
    holder[last] = copy.deepcopy(value)
    with suppress(UsageError):
        assert (
            Agent.load(as_folder({WEIGHTS: files[WEIGHTS], MANIFEST: json.dumps(manifest).encode()})).model.env is None
        )


@given(st.binary())
def test_stray_bytes_are_no_manifest(content):
    with pytest.raises(UsageError, match="is damaged"):
        parse_manifest(content, "It")
