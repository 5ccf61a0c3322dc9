"""An upload makes one commit, keeps the user's files, and leaves nothing behind if it fails."""

from pathlib import Path

import pytest

from sb3_ext import UsageError, hub
from sb3_ext.hub import HubError
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import REPO, push, small_run, untrained
from tests.support.hub_faults import short_timeout
from tests.support.hub_stand_in import READER, WRITER

PUSH_STEPS = [
    f"GET /api/models/{REPO}$",
    "/repos/create",
    "/preupload/",
    "/batch",
    "PUT ",
    "/validate-yaml",
    "/commit/",
]


def test_a_branch_is_made_and_main_is_left(command, server):
    push(untrained())
    main = server.repos[REPO].branches["main"]
    push(untrained(seed=1), branch="tries/2")
    assert hub.pull(REPO).commit == main != hub.pull(REPO, "tries/2").commit
    scores = {command(f"evaluate {REPO} --revision {each} --episodes 1 --json").out for each in ("main", "tries/2")}
    assert len(scores) == 2


@pytest.mark.quick
def test_private_never_publishes_into_a_public_repo(server):
    server.create(REPO)
    with pytest.raises(UsageError, match="exists and is public"):
        push(untrained(), private=True)
    assert not server.count("POST|PUT")
    server.repos[REPO].private = True
    push(untrained())
    assert server.repos[REPO].private


@pytest.mark.quick
def test_pushing_again_replaces_our_files_and_leaves_the_users(server, caplog):
    push(small_run(normalize=True))
    own = {"notes.txt": b"Mine", "plots/loss.png": b"Mine", "replay.mp4": b"My video", ".gitignore": b"*.safetensors"}
    (repo := server.repos[REPO]).commit(own)
    push(model := untrained())
    assert repo.files().items() >= own.items()
    assert repo.files().keys().isdisjoint({"vec_normalize.pkl", "learning_curve.png"})
    assert b"# A2C" in repo.files()["README.md"]
    assert_identical(weights(hub.pull(REPO).model), weights(model))

    repo.commit({"README.md": (edited := repo.files()["README.md"] + b"My words")})
    for seed in (1, 2):
        push(untrained(seed))
        assert repo.files()["README.md"] == edited
    assert "Left as they are, since sb3-ext did not write them: README.md." in caplog.text
    push(untrained(3), overwrite=True)
    assert b"My words" not in repo.files()["README.md"]
    assert repo.files()["notes.txt"] == b"Mine"


@pytest.mark.parametrize("name", ["model.zip", "model.safetensors", "config.yml", "sb3_ext.json"])
def test_the_users_own_model_is_neither_replaced_nor_mixed_with_ours(server, name):
    repo = server.create(REPO, {name: b"Mine"})
    with pytest.raises(UsageError, match=f"{name}. Choose another repo"):
        push(untrained())
    assert len(repo.commits) == 1


@pytest.mark.parametrize("step", PUSH_STEPS)
@pytest.mark.parametrize(("kind", "after_acting"), [(429, False), ("hang up", True)])
def test_a_push_makes_one_commit_despite_a_fault_or_a_lost_response(server, model, step, kind, after_acting):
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


@pytest.mark.quick
def test_a_push_that_loses_the_race_for_a_repo_goes_on_in_the_winners(server, model):
    server.fail("/repos/create", lambda: server.create(REPO), times=1)
    assert push(model).endswith(server.repos[REPO].branches["main"])


@pytest.mark.quick
@pytest.mark.parametrize(("private", "message"), [(False, "500"), (True, "exists and is public")])
def test_a_failed_push_never_deletes_the_repo_that_someone_else_made(server, model, caplog, private, message):
    server.fail("/repos/create", lambda: server.create(REPO), times=1)
    server.fail("/commit/", 500)
    with pytest.raises((HubError, UsageError), match=message):
        push(model, private=private)
    assert (len(server.repos[REPO].commits), server.count("DELETE"), "left" in caplog.text) == (1, 0, False)


def test_a_failed_push_never_deletes_the_branch_that_someone_else_made(server, model):
    branches = server.create(REPO).branches
    server.fail("POST .*/branch/", lambda: branches.update(theirs=branches["main"]), times=1)
    server.fail("/commit/", 500)
    with pytest.raises(HubError, match="500"):
        push(model, branch="theirs")
    assert "theirs" in branches


@pytest.mark.parametrize(("step", "what"), [("/repos/create", REPO), ("POST .*/branch/", "the branch try")])
def test_what_may_be_someone_elses_after_a_lost_response_is_left_and_named(server, model, caplog, step, what):
    if what != REPO:
        server.create(REPO)
    server.fail(step, "hang up", times=1, after_acting=True)
    server.fail("/commit/", 500)
    with pytest.raises(HubError):
        push(model, branch="try")
    assert ("try" in server.repos[REPO].branches) == (what != REPO)
    assert f"may have left {what} behind" in caplog.text


def test_undoing_a_push_does_not_wait_out_a_rate_limit(server, model, caplog):
    server.fail("/commit/|/refs", 429, headers={"Retry-After": "200"})
    with pytest.raises(HubError, match="429"):
        push(model)
    assert server.pauses == [200] * 3
    assert f"may have left {REPO} behind" in caplog.text


@pytest.mark.parametrize("step", ["/commit/", "PUT "])
def test_a_stalled_push_ends_and_leaves_the_repo_as_it_was(server, model, step):
    before = dict((repo := server.create(REPO)).branches)
    server.fail(step, "stall")
    with short_timeout(step), pytest.raises(HubError, match=r"did not answer|stalled"):
        push(model, branch="try")
    assert repo.branches == before


@pytest.mark.quick
def test_ctrl_c_leaves_no_repo(server, model, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("huggingface_hub.HfApi.create_commit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        push(model)
    assert (server.count("/repos/create"), server.repos) == (1, {})


@pytest.mark.quick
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
