"""Nothing private is published."""

import base64
import io
import json
import os
import socket
import sys
import zipfile
from pathlib import Path

import pytest
import stable_baselines3 as sb3

import sb3_ext
from sb3_ext import UsageError, hub
from sb3_ext.config.registry import find_algorithm
from tests.support import ROOT
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import REPO, OwnPolicy, Squeeze, push, short_envs, small_model, small_run
from tests.support.hub_stand_in import WRITER
from tests.support.runs import needed_by

pytestmark = pytest.mark.usefixtures("server")


def everything_in(files):
    """Yield the content of every file, of every member of a zip, and of every pickle in those."""
    for name, content in files.items():
        yield name.encode() + content
        if zipfile.is_zipfile(io.BytesIO(content)):
            archive = zipfile.ZipFile(io.BytesIO(content))
            yield from everything_in({member: archive.read(member) for member in archive.namelist()})
        if name == "data":
            entries = (each for each in json.loads(content).values() if isinstance(each, dict))
            yield from (base64.b64decode(each.get(":serialized:", "")) for each in entries)


def assert_nothing_private(files, tmp_path):
    places = [tmp_path, ROOT, sys.prefix, "/home/ada", os.environ["HF_ENDPOINT"]]
    found = b"".join(everything_in(files))
    for secret in [*map(str, places), WRITER, "hunter2", "ada-laptop", "- OS:"]:
        assert secret.encode() not in found, secret


def test_nothing_private_is_published_from_a_run(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(socket, "gethostname", lambda: "ada-laptop")
    saving = {"stable_baselines3.common.callbacks.CheckpointCallback": {"save_freq": 999, "save_path": str(tmp_path)}}
    monitor = {"filename": str(tmp_path / "monitor")}
    push(small_run(out=tmp_path / "run", tensorboard=True, normalize=True, callback=saving, monitor_kwargs=monitor))
    assert_nothing_private(server.repos[REPO].files(), tmp_path)
    assert "A callback is left out" in caplog.text


@pytest.mark.quick
def test_nothing_private_is_published_from_a_live_model(server, tmp_path, monkeypatch):
    class InAScript(Squeeze):
        def forward(self, observations):
            return self.layer(observations) * len(WRITER)

    InAScript.__module__, InAScript.__qualname__ = "__main__", "InAScript"
    monkeypatch.setattr(sys.modules["__main__"], "InAScript", InAScript, raising=False)
    options = {"tensorboard_log": str(tmp_path), "learning_rate": lambda left: left * 1e-5 * len(str(tmp_path))}
    env = short_envs(monitor_dir=str(tmp_path))
    model = small_model(env, sb3.PPO, OwnPolicy, policy_kwargs={"features_extractor_class": InAScript}, **options)
    model.storage = "postgresql://ada:hunter2@ada-laptop/studies"
    push(model)
    assert_nothing_private(files := server.repos[REPO].files(), tmp_path)
    assert_identical(weights(sb3.PPO.load(io.BytesIO(files["model.zip"]))), weights(model))

    monkeypatch.delattr(sys.modules["__main__"], "InAScript")
    with pytest.raises(UsageError, match="InAScript was in its author's script"):
        hub.pull(REPO, trust_remote_code=True)
    push(model)
    assert "model.zip" not in server.repos[REPO].files()
    assert_identical(weights(hub.pull(REPO, classes=[OwnPolicy, InAScript]).model), weights(model))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("/data", "a local path"),
        ("~/maps", "a local path"),
        (r"C:\Users\ada", "a local path"),
        (r"\\ada-nas\maps", "a local path"),
        (["--maps=/home/ada/maps"], "a local path"),
        ({"/home/ada/maps": 1}, "a local path"),
        ("sqlite:///studies.db", "a URL"),
        (f"Bearer {WRITER}", "a token"),
        ("10.1.2.3:80", "a network address"),
        ("ada-laptop:80", "this machine's name"),
        ("ada:hunter2@db.example/studies", "a network address"),
        ("ada.example:6379", "a network address"),
        ({"api_key": "hunter2"}, "a secret"),
        ({"aws_secret_access_key": "hunter2"}, "a secret"),
        ({"accessToken": "hunter2"}, "a secret"),
        ({"credentials": {"word": "hunter2"}}, "a secret"),
    ],
)
def test_an_agent_that_needs_something_private_is_refused(server, monkeypatch, value, kind):
    monkeypatch.setattr(socket, "gethostname", lambda: "ada-laptop")
    with pytest.raises(UsageError, match=rf"env_kwargs\.fails_at\S* holds {kind}") as refusal:
        push(sb3.A2C("MlpPolicy", short_envs("Paying-v0", env_kwargs={"fails_at": value})))
    assert not any(secret in str(refusal.value) for secret in ("ada", "hunter2", WRITER))
    assert not server.requests


def test_neither_demonstrations_nor_their_path_are_published(server):
    options = needed_by(find_algorithm("dqfd")) | {"demonstrations": str(Path("expert.npz").resolve())}
    push(sb3_ext.DQfD("MlpPolicy", short_envs("CartPole-v1"), **options).learn(4))
    assert not any(b"expert.npz" in content for content in server.repos[REPO].files().values())
    assert hub.pull(REPO).model.demonstrations is None
    assert b"--set demonstrations=YOUR_FILE.npz" in server.repos[REPO].files()["README.md"]


def test_a_stock_models_zip_needs_nothing_of_ours():
    push(small_model(cls=sb3.PPO, learning_rate=lambda left: 1e-3 * left**2), dry_run="bundle")
    assert b"sb3_ext" not in b"".join(everything_in({"model.zip": Path("bundle/model.zip").read_bytes()}))
    assert sb3.PPO.load("bundle/model.zip", short_envs()).learn(16).lr_schedule(0.5) == pytest.approx(2.5e-4)
