"""A small agent, and a repo on the stand-in Hub that holds it."""

import pytest

from tests.support.hub import REPO, files_in, push, untrained


@pytest.fixture(scope="package")
def model():
    return untrained()


@pytest.fixture(scope="package")
def bundle(model, tmp_path_factory):
    return files_in(push(model, dry_run=tmp_path_factory.mktemp("bundle")))


@pytest.fixture
def repo(server, bundle):
    return server.create(REPO, bundle)
