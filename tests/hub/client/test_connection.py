"""Retries, timeouts and error messages when requests to the Hub fail."""

from pathlib import Path

import httpx2
import pytest
from huggingface_hub import constants, get_session

from sb3_ext import hub
from sb3_ext.hub import HubError
from sb3_ext.hub.client import connection
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import REPO, push
from tests.support.hub_faults import GET_WEIGHTS, short_timeout
from tests.support.hub_stand_in import READER

PULL_STEPS = ["GET /api/.*/revision/", "GET /api/.*/tree/", "HEAD .*sb3_ext.json", GET_WEIGHTS, "GET .*README.md"]


@pytest.mark.quick
@pytest.mark.parametrize("step", PULL_STEPS)
@pytest.mark.parametrize("kind", [429, 503, "hang up"])
def test_a_pull_is_retried_after_a_transient_fault(server, repo, model, step, kind, caplog):
    server.fail(step, kind, times=2)
    assert_identical(weights(hub.pull(REPO, out="pulled").model), weights(model))
    assert server.pauses == [1, 2]
    assert "Trying again in 2 s: the " in caplog.text


@pytest.mark.quick
@pytest.mark.parametrize("step", PULL_STEPS)
def test_a_lasting_fault_ends_a_pull_with_one_message_and_no_folder(command, server, repo, tmp_path, step):
    server.fail(step, 502)
    printed = command(f"pull {REPO}", status=1)
    assert printed.err.splitlines()[-1].endswith("the Hub has a fault (502). It was tried 4 times.")
    assert (server.count(step), printed.out, list(tmp_path.iterdir())) == (4, "", [])
    assert server.pauses == [1, 2, 4]


@pytest.mark.parametrize(
    ("step", "kind", "message"),
    [
        ("/revision/", "stall", "did not answer within 10 s"),
        (f"GET /{REPO}/resolve", "stall in body", "stalled or broke off"),
        (GET_WEIGHTS, "cut", "stalled or broke off"),
        (GET_WEIGHTS, "garble", "model.safetensors arrived twice without the checksum"),
        ("GET .*sb3_ext.json", "garble", "sb3_ext.json arrived twice without the checksum"),
        (GET_WEIGHTS, 403, "no permission"),
        ("HEAD ", 403, "no permission"),
        ("/revision/", 429, "limiting your requests"),
        ("/revision/", "html", "not one that the Hub would give"),
    ],
)
def test_a_failed_download_is_named_and_spoils_no_later_one(server, repo, model, step, kind, message):
    server.fail(step, kind)
    with short_timeout(step if "stall" in str(kind) else None), pytest.raises(HubError, match=message):
        hub.pull(REPO, out="pulled")
    assert server.count(step) <= 6
    assert not Path("pulled").exists()
    server.faults.clear()
    assert_identical(weights(hub.pull(REPO).model), weights(model))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "20"}, 20),
        ({"Retry-After": "300"}, 300),
        ({"RateLimit": '"api";r=0;t=280'}, 280),
        ({"Retry-After": "Thu, 01 Jan 1970 00:02:00 GMT"}, 120),
        ({"Retry-After": "soon"}, 1),
    ],
)
def test_a_rate_limit_is_waited_out_with_a_notice(server, repo, monkeypatch, caplog, headers, seconds):
    monkeypatch.setattr(connection, "time", lambda: 0)
    server.fail("/revision/", 429, times=1, headers=headers)
    assert hub.pull(REPO).commit == repo.branches["main"]
    assert server.pauses == [seconds]
    assert f"Trying again in {seconds} s: the Hub is limiting your requests (429)" in caplog.text


@pytest.mark.quick
def test_a_longer_wait_is_left_to_the_user(server, repo):
    server.fail("/revision/", 429, headers={"Retry-After": "301"})
    with pytest.raises(HubError, match="Try again in 301 s"):
        hub.pull(REPO)
    assert not server.pauses


def test_an_upload_has_its_time_limit_where_xet_is_switched_on(server, model, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    server.fail("PUT ", "stall")
    with short_timeout("PUT "), pytest.raises(HubError, match="stalled"):
        push(model)
    server.faults.clear()
    push(model)
    assert_identical(weights(hub.pull(REPO).model), weights(model))
    assert (server.count("xet"), constants.HF_HUB_DISABLE_XET) == (0, False)


def test_an_upload_keeps_its_time_limit_after_a_failed_connection(server, model, monkeypatch):
    send, limits = httpx2.Client.send, []

    def refusing_once(client, request, **options):
        if request.method == "PUT" or "/commit/" in request.url.path:
            limits.append(request.extensions["timeout"]["read"])
            if len(limits) == 1:
                raise httpx2.ConnectError("Connection refused")
        return send(client, request, **options)

    monkeypatch.setattr(httpx2.Client, "send", refusing_once)
    monkeypatch.delitem(vars(get_session()), "send", raising=False)
    push(model)
    del get_session().send
    assert set(limits) == {90}


@pytest.mark.quick
def test_a_missing_or_forbidden_repo_is_reported_without_retries(command, server, repo, monkeypatch):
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
