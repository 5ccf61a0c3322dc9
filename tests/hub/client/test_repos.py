"""Resolving revisions, verifying downloads, and pulling from the cache."""

import socket
from pathlib import Path

import pytest
from huggingface_hub import constants

from sb3_ext import hub
from sb3_ext.hub import HubError
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import REPO
from tests.support.hub_faults import GET_WEIGHTS


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["cut", "garble"])
def test_bytes_that_are_damaged_once_are_fetched_again(server, repo, model, kind):
    server.fail(GET_WEIGHTS, kind, times=1)
    assert_identical(weights(hub.pull(REPO).model), weights(model))


def test_a_pull_keeps_to_its_commit_while_the_branch_moves(server, repo, model):
    first = repo.branches["main"]
    server.fail("/tree/", lambda: repo.commit({"model.safetensors": b"Newer", "README.md": b"Newer"}), times=1)
    agent = hub.pull(REPO, out="pulled")
    assert_identical(weights(agent.model), weights(model))
    assert (agent.commit, Path("pulled/README.md").read_bytes()) == (first, repo.files(first)["README.md"])


def test_a_branch_that_is_named_as_a_commit_does_not_stand_for_it(server, repo):
    first = repo.branches["main"]
    repo.branches[first] = repo.commit({"notes.txt": b"New"})
    with pytest.raises(HubError, match="answered with another"):
        hub.pull(REPO, first)


@pytest.mark.quick
def test_a_moved_branch_is_followed_and_a_faulty_hub_gives_no_older_commit(server, repo):
    first = hub.pull(REPO).commit
    second = repo.commit({"notes.txt": b"New"})
    assert hub.pull(REPO).commit == second
    server.fail(".", 503)
    with pytest.raises(HubError, match=f"ask for revision {second}"):
        hub.pull(REPO)
    server.requests.clear()
    assert (hub.pull(REPO, first).commit, server.requests) == (first, [])


@pytest.fixture(params=["by choice", "with no connection"])
def go_offline(request, monkeypatch):
    def unreachable(*_, **__):
        raise OSError("Network is unreachable")

    if request.param == "by choice":
        return lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return lambda: monkeypatch.setattr(socket, "create_connection", unreachable)


@pytest.mark.quick
def test_offline_the_last_complete_pull_is_used_and_named(server, repo, model, go_offline, caplog):
    first = hub.pull(REPO).commit
    repo.commit({"notes.txt": b"New"})
    server.fail(GET_WEIGHTS.replace("GET", "HEAD"), 500)
    with pytest.raises(HubError):
        hub.pull(REPO)
    go_offline()
    agent = hub.pull(REPO, out="pulled")
    assert_identical(weights(agent.model), weights(model))
    assert agent.commit == first
    assert f"Offline: using commit {first}" in caplog.text
    assert "README.md is left out" in caplog.text
    assert hub.pull(REPO, first, out="by hash").commit == first
    with pytest.raises(HubError, match=r"not in the cache|connection to the Hub failed"):
        hub.pull(REPO, "other")


def test_a_damaged_cache_is_repaired_online_and_refused_offline(server, repo, model, go_offline):
    def damage_cache():
        (path,) = server.cache.rglob("model.safetensors")
        path.write_bytes(path.read_bytes()[::-1])

    hub.pull(REPO)
    damage_cache()
    assert_identical(weights(hub.pull(REPO).model), weights(model))
    damage_cache()
    go_offline()
    with pytest.raises(HubError, match=r"model\.safetensors is damaged in the cache"):
        hub.pull(REPO)
