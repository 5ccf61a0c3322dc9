"""Valid bundles for the tests to alter, and a check that an altered one is refused."""

from pathlib import Path

import pytest
import stable_baselines3 as sb3

from sb3_ext import Agent, Rainbow, UsageError, hub
from tests.support.hub import REPO, as_folder, files_in, push, short_envs, small_model


@pytest.fixture(scope="package")
def bundle(tmp_path_factory):
    model = small_model(sb3.common.vec_env.VecNormalize(short_envs()))
    return files_in(push(model, dry_run=tmp_path_factory.mktemp("bundle")))


@pytest.fixture(scope="package")
def off_policy_bundle(tmp_path_factory):
    model = Rainbow("MlpPolicy", short_envs("CartPole-v1"), policy_kwargs={"net_arch": [4]})
    return files_in(push(model, dry_run=tmp_path_factory.mktemp("bundle")))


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
