"""A Hub that misbehaves: bounded retries, one message, and nothing half done."""

import socket
from contextlib import contextmanager
from pathlib import Path

import pytest
import stable_baselines3 as sb3
from huggingface_hub import constants, get_session

from sb3_ext import UsageError, hub
from sb3_ext.hub import HubError
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import REPO, files_in, push, short_envs
from tests.support.hub_stand_in import READER, WRITER

WEIGHTS = "GET .*model.safetensors"
PULL_STEPS = ["GET /api/.*/revision/", "GET /api/.*/tree/", "HEAD .*sb3_ext.json", WEIGHTS, "GET .*README.md"]
PUSH_STEPS = [
    f"GET /api/models/{REPO}$",
    "/repos/create",
    "/preupload/",
    "/batch",
    "PUT ",
    "/validate-yaml",
    "/commit/",
]


@pytest.fixture(scope="module")
def model():
    return sb3.A2C("MlpPolicy", short_envs(), seed=0, policy_kwargs={"net_arch": [4]})


@pytest.fixture(scope="module")
def bundle(model, tmp_path_factory):
    return files_in(push(model, dry_run=tmp_path_factory.mktemp("bundle")))


@pytest.fixture
def repo(server, bundle):
    return server.create(REPO, bundle)


@contextmanager
def impatient(step):
    """Only the request that is meant to stall gets a short limit, so a busy machine fails no other."""
    send = get_session().send

    def sending(request, **options):
        if step is not None and step in f"{request.method} {request.url.path}":
            assert request.extensions["timeout"]["read"] <= 90
            request.extensions["timeout"] = request.extensions["timeout"] | {"read": 0.05}
        return send(request, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(get_session(), "send", sending)
        yield


@pytest.mark.parametrize("step", PULL_STEPS)
@pytest.mark.parametrize("kind", [429, 503, "hang up"])
def test_a_pull_outlasts_a_passing_fault(server, repo, model, step, kind):
    server.fail(step, kind, times=2)
    assert_identical(weights(hub.pull(REPO, out="pulled").model), weights(model))
    assert server.pauses == [1, 2]


@pytest.mark.parametrize("step", PULL_STEPS)
def test_a_lasting_fault_ends_a_pull_with_one_message_and_no_folder(command, server, repo, tmp_path, step):
    server.fail(step, 502)
    printed = command(f"pull {REPO}", status=1)
    assert printed.err.splitlines()[-1].endswith("the Hub has a fault (502). It was tried 4 times.")
    assert (server.count(step), printed.out, list(tmp_path.iterdir())) == (4, "", [])


@pytest.mark.parametrize(
    ("step", "kind", "message"),
    [
        ("/revision/", "stall", "did not answer within 10 s"),
        (f"GET /{REPO}/resolve", "stall in body", "stalled or broke off"),
        (WEIGHTS, "cut", "stalled or broke off"),
        (WEIGHTS, "garble", "model.safetensors arrived twice without the checksum"),
        ("GET .*sb3_ext.json", "garble", "sb3_ext.json arrived twice without the checksum"),
        (WEIGHTS, 403, "no permission"),
        ("HEAD ", 403, "no permission"),
        ("/revision/", 429, "limiting your requests"),
        ("/revision/", "html", "not one that the Hub would give"),
    ],
)
def test_a_failed_download_is_named_and_spoils_no_later_one(server, repo, model, step, kind, message):
    server.fail(step, kind)
    with impatient(step if "stall" in str(kind) else None), pytest.raises(HubError, match=message):
        hub.pull(REPO, out="pulled")
    assert server.count(step) <= 6
    assert not Path("pulled").exists()
    server.faults.clear()
    assert_identical(weights(hub.pull(REPO).model), weights(model))


@pytest.mark.parametrize("kind", ["cut", "garble"])
def test_bytes_that_are_damaged_once_are_fetched_again(server, repo, model, kind):
    server.fail(WEIGHTS, kind, times=1)
    assert_identical(weights(hub.pull(REPO).model), weights(model))


def test_the_pause_that_the_hub_asks_for_is_kept_unless_it_is_long(server, repo):
    server.fail("/revision/", 429, times=1, headers={"Retry-After": "20"})
    hub.pull(REPO)
    server.fail("/revision/", 429, headers={"RateLimit": '"api";r=0;t=280'})
    with pytest.raises(HubError, match="Try again in 280 s"):
        hub.pull(REPO)
    assert server.pauses == [20]


def test_what_is_absent_or_forbidden_is_said_at_once(command, server, repo, monkeypatch):
    assert "there is no such repo" in command("pull you/agnet", status=1).err
    assert "no folder you/agnet here either" in command("evaluate you/agnet", status=1).err
    assert "no such branch, tag or commit" in command(f"pull {REPO} --revision mian", status=1).err
    repo.gated = True
    assert "the repo is gated" in command(f"pull {REPO}", status=1).err
    repo.gated, repo.private = False, True
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    assert "does not accept your token" in command(f"pull {REPO}", status=1).err
    monkeypatch.delenv("HF_TOKEN")
    assert "For a private one you need a token" in command(f"pull {REPO}", status=1).err
    assert hub.pull(REPO, token=READER).commit == repo.branches["main"]
    assert not server.pauses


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


def test_offline_the_last_whole_pull_serves_and_is_named(server, repo, model, go_offline, caplog):
    first = hub.pull(REPO).commit
    repo.commit({"notes.txt": b"New"})
    server.fail(WEIGHTS.replace("GET", "HEAD"), 500)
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


def test_a_rotten_cache_is_mended_online_and_refused_offline(server, repo, model, go_offline):
    def rot():
        (path,) = server.cache.rglob("model.safetensors")
        path.write_bytes(path.read_bytes()[::-1])

    hub.pull(REPO)
    rot()
    assert_identical(weights(hub.pull(REPO).model), weights(model))
    rot()
    go_offline()
    with pytest.raises(HubError, match=r"model\.safetensors is damaged in the cache"):
        hub.pull(REPO)


@pytest.mark.parametrize("step", PUSH_STEPS)
@pytest.mark.parametrize(("kind", "after_acting"), [(429, False), ("hang up", True)])
def test_a_push_outlasts_a_passing_fault_or_a_lost_answer_with_one_commit(server, model, step, kind, after_acting):
    server.fail(step, kind, times=1, after_acting=after_acting)
    assert push(model).endswith(server.repos[REPO].branches["main"])
    assert len(server.repos[REPO].commits) == 2
    assert_identical(weights(hub.pull(REPO).model), weights(model))


@pytest.mark.parametrize("step", PUSH_STEPS)
def test_a_lasting_fault_ends_a_push_and_leaves_no_repo(server, model, step):
    server.fail(step, 500)
    with pytest.raises(HubError, match=rf"^Cannot push to {REPO}: .*500"):
        push(model, branch="try")
    assert server.count(step) <= 12
    assert not server.repos


@pytest.mark.parametrize("step", ["/commit/", "PUT "])
def test_a_stalled_push_ends_and_leaves_the_repo_as_it_was(server, model, step):
    before = dict((repo := server.create(REPO)).branches)
    server.fail(step, "stall")
    with impatient(step), pytest.raises(HubError, match=r"did not answer|stalled"):
        push(model, branch="try")
    assert repo.branches == before


def test_ctrl_c_leaves_no_repo(server, model, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("huggingface_hub.HfApi.create_commit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        push(model)
    assert (server.count("/repos/create"), server.repos) == (1, {})


def test_someone_elses_commit_is_kept(server, model):
    server.fail("/commit/", lambda: server.repos[REPO].commit({"README.md": b"Theirs"}), times=1)
    push(model)
    assert server.repos[REPO].files()["README.md"] == b"Theirs"

    server.clear()
    server.fail("/preupload/", lambda: server.repos[REPO].commit({"notes.txt": b"Theirs"}), times=1)
    server.fail("/commit/", 500)
    with pytest.raises(HubError):
        push(model)
    assert server.repos[REPO].files()["notes.txt"] == b"Theirs"


def test_a_push_needs_a_token_that_may_write(server, model, monkeypatch, caplog):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(HubError, match=r"without a token that may write. Run `hf auth login`"):
        push(model)
    push(model, dry_run="bundle")
    assert not server.requests
    for token, message in ((READER, "no permission"), ("hf_expired", "does not accept your token")):
        with pytest.raises(HubError, match=message) as refusal:
            push(model, token=token)
        assert token not in str(refusal.value) + caplog.text
    assert (server.repos, server.pauses, "left" in caplog.text) == ({}, [], False)
    with pytest.raises(UsageError, match="or None for the stored one"):
        push(model, token=True)
    push(model, token=f"{WRITER}\n")
    assert REPO in server.repos


def test_metadata_that_the_hub_refuses_leaves_no_repo(server, model):
    Path("card.md").write_text("---\nlicense: mine\n---\nText")
    with pytest.raises(HubError, match='"license" must be one of'):
        push(model, card="card.md")
    assert not server.repos
