"""The push and pull commands from end to end, and the mistakes that they refuse."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_ext import Agent, hub
from sb3_ext.runs.bundles.manifest import FILES, Checksum
from tests.support import ROOT
from tests.support.hub import REPO, actions_of, files_in, push, small_run
from tests.support.hub_stand_in import WRITER
from tests.support.runs import frames_of

pytestmark = pytest.mark.usefixtures("server")


@pytest.mark.quick
def test_the_commands_publish_a_whole_bundle_in_one_commit_and_fetch_it(command, server):
    small_run(normalize=True)
    printed = command(f"push run {REPO} --episodes 3 --private --message 'First try\n\nWith care'")
    repo = server.repos[REPO]
    assert printed.out == f"{server.url}/{REPO}/commit/{repo.branches['main']}\n"
    assert (repo.private, repo.messages[1:]) == (True, ["First try\nWith care"])
    assert repo.files().keys() == {".gitattributes", *FILES}
    listed = json.loads(repo.files()["sb3_ext.json"])["files"]
    assert listed == {name: Checksum.of(repo.files()[name]).model_dump() for name in FILES if name != "sb3_ext.json"}

    printed = command(f"pull {REPO}")
    assert (printed.out, repo.branches["main"] in printed.err) == ("agent\n", True)
    assert files_in("agent").keys() == set(FILES) - {"model.zip", "vec_normalize.pkl"}
    assert not server.count(r"(GET|HEAD) .*\.(zip|pkl)$")
    assert Agent.load("agent").commit == repo.branches["main"]
    about, frames = frames_of("agent/replay.mp4")
    assert (about["codec"], len(frames)) == ("h264", 9)
    assert Path("agent/learning_curve.png").read_bytes().startswith(b"\x89PNG")

    scores = [json.loads(command(f"evaluate {source} --episodes 3 --json").out) for source in ("run", "agent", REPO)]
    assert scores[0] == scores[1] == scores[2]
    assert scores[0].items() <= json.loads(repo.files()["results.json"]).items()
    assert command(f"video {REPO}").out == "agent.mp4\n"
    assert Path("agent.mp4").read_bytes() == repo.files()["replay.mp4"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("push nowhere you/agent", "nowhere is not a run"),
        ("push run agent", "Write OWNER/NAME"),
        ("push run https://example.org/you/agent", "Write OWNER/NAME"),
        ("push run you/agent --branch 'my try'", "not a name for a branch"),
        ("push run you/agent --card absent.md", "Cannot read absent.md"),
        ("push run you/agent --dry-run run", "run already exists"),
        ("push run you/agent --dry-run run/config.yml/bundle", "Cannot make"),
        ("pull you/../agent", "not a repo id"),
        ("pull you/agent --out run", "run already exists"),
        ("pull you/run", "run already exists"),
        ("evaluate you/agent --best", "--best is for a run"),
        ("evaluate run/slip", "run/slip is not a run"),
    ],
)
def test_a_mistake_reaches_no_hub_and_changes_no_file(command, server, tmp_path, line, message):
    before = files_in(small_run(eval_freq=0))
    assert message in command(line, status=2).err
    assert not server.requests
    assert (list(tmp_path.iterdir()), files_in("run")) == ([tmp_path / "run"], before)


def test_nothing_is_made_until_the_agent_has_been_played(server, tmp_path):
    small_run("tests.support.registered:Paying-v0", env_kwargs={"fails_at": 60})
    for dry_run in (None, "bundle"):
        with pytest.raises(ValueError, match="the user's own bug"):
            push("run", episodes=20, dry_run=dry_run)
    assert (server.requests, list(tmp_path.iterdir())) == ([], [tmp_path / "run"])


def round_trip(repo_id):
    """Two pushes and two pulls, with a video. It leaves a private repo."""
    for seed in (0, 1):
        push(run := small_run(normalize=True, seed=seed, out=f"run-{seed}"), repo_id, private=True, video=True)
        assert actions_of(hub.pull(repo_id, out="pulled")) == actions_of(Agent.load(run))


def test_the_round_trip_for_the_real_hub_passes_on_the_stand_in(server):
    round_trip(REPO)
    assert len(server.repos[REPO].commits) == 3


@pytest.mark.skipif(
    "SB3_EXT_TEST_REPO" not in os.environ, reason="set SB3_EXT_TEST_REPO=OWNER/NAME to push to the real Hub"
)
def test_on_the_real_hub(users_environment):
    assert users_environment.get("HF_TOKEN") != WRITER, "a worker of xdist knows only the stand-in: run it without"
    program = f"from {__name__} import round_trip; round_trip({os.environ['SB3_EXT_TEST_REPO']!r})"
    environment = users_environment | {"PYTHONPATH": str(ROOT)}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 0
