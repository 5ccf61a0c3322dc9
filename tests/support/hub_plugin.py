"""Points every test at a stand-in Hub. huggingface_hub reads its settings on import, so this must run before that."""

import os
import sys
import tempfile
import time
from types import SimpleNamespace

import pytest

from tests.support.hub_stand_in import WRITER, StandIn

_STAND_IN = pytest.StashKey[StandIn]()
_USERS_ENVIRONMENT = pytest.StashKey[dict]()
_SETTINGS = ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_OFFLINE")


def pytest_configure(config):
    assert "huggingface_hub.constants" not in sys.modules, "it is too late to keep the client from the real Hub"
    config.stash[_USERS_ENVIRONMENT], config.stash[_STAND_IN] = dict(os.environ), StandIn()
    config.add_cleanup((home := tempfile.TemporaryDirectory()).cleanup)
    for name in [name for name in os.environ if name.startswith(_SETTINGS)]:
        del os.environ[name]
    os.environ.update(HF_ENDPOINT=config.stash[_STAND_IN].url, HF_HOME=home.name, HF_TOKEN=WRITER)
    os.environ.update(no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
    os.environ.update({f"HF_HUB_DISABLE_{each}": "1" for each in ("XET", "TELEMETRY", "PROGRESS_BARS")})
    # huggingface_hub's own call to httpx2 causes this warning.
    config.addinivalue_line("filterwarnings", "ignore:Use 'content=<...>' to upload:DeprecationWarning")


@pytest.fixture
def users_environment(pytestconfig):
    return pytestconfig.stash[_USERS_ENVIRONMENT]


@pytest.fixture(scope="session")
def stand_in(pytestconfig):
    return pytestconfig.stash[_STAND_IN]


@pytest.fixture
def server(stand_in, tmp_path_factory, monkeypatch):
    """An empty Hub and an empty cache. Retries do not sleep, and ``server.pauses`` lists how long ours would have."""
    from huggingface_hub import constants, file_download
    from huggingface_hub.utils import _http

    from sb3_ext.hub.client import connection

    assert stand_in.url == constants.ENDPOINT
    stand_in.clear()
    stand_in.pauses, stand_in.cache = [], tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(stand_in.cache / "hub"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(stand_in.cache / "assets"))
    monkeypatch.setattr(connection, "sleep", stand_in.pauses.append)
    for module in (file_download, _http):
        monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
    return stand_in


@pytest.fixture
def _no_curves(monkeypatch):
    """Skip the learning curve, which is the slowest part of a small push."""
    for name in ("write_run_curve", "write_monitor_curve"):
        monkeypatch.setattr(f"sb3_ext.hub.export.packing.{name}", lambda *_: None)
