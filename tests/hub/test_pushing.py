"""What goes up, what stays at home, and what becomes of the repo."""

import base64
import io
import json
import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import stable_baselines3 as sb3

from sb3_ext import Agent, UsageError, hub
from sb3_ext.hub.live_curves import monitored_returns
from sb3_ext.runs.bundles.manifest import FILES, Checksum
from tests.support import ROOT
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import REPO, OwnPolicy, Squeeze, actions_of, files_in, push, short_envs, small_model, small_run
from tests.support.hub_stand_in import WRITER
from tests.support.runs import frames_of

pytestmark = pytest.mark.usefixtures("server")


def untrained(seed=0, **options):
    return sb3.A2C("MlpPolicy", short_envs(), seed=seed, policy_kwargs={"net_arch": [4]}, **options)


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


def test_a_branch_is_made_and_main_is_left(command, server):
    push(untrained())
    main = server.repos[REPO].branches["main"]
    push(untrained(seed=1), branch="tries/2")
    assert hub.pull(REPO).commit == main != hub.pull(REPO, "tries/2").commit
    scores = {command(f"evaluate {REPO} --revision {each} --episodes 1 --json").out for each in ("main", "tries/2")}
    assert len(scores) == 2


def test_private_never_publishes_into_a_public_repo(server):
    server.create(REPO)
    with pytest.raises(UsageError, match="exists and is public"):
        push(untrained(), private=True)
    assert not server.count("POST|PUT")
    server.repos[REPO].private = True
    push(untrained())
    assert server.repos[REPO].private


def test_pushing_again_replaces_our_files_and_leaves_the_users(server, caplog):
    push(small_run(normalize=True))
    own = {"notes.txt": b"Mine", "plots/loss.png": b"Mine", "replay.mp4": b"My film", ".gitignore": b"*.safetensors"}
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


def test_a_folder_is_replaced_only_if_nothing_would_be_lost():
    push(untrained(), dry_run="bundle")
    push(model := untrained(1), dry_run="bundle")
    assert_identical(weights(Agent.load("bundle").model), weights(model))
    with pytest.raises(UsageError, match="is a bundle"):
        push("bundle")
    push(Agent.load("bundle"))
    with pytest.raises(UsageError, match="not an untouched pull"):
        hub.pull(REPO, out="bundle")

    hub.pull(REPO, out="pulled")
    hub.pull(REPO, out="pulled")
    for name in ("config.yml", "notes.txt"):
        hub.pull(REPO, out=name)
        Path(name, name).write_text("Mine")
        with pytest.raises(UsageError, match="not an untouched pull"):
            hub.pull(REPO, out=name)


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_without_a_video_it_says_why_and_goes_on(server, caplog, monkeypatch):
    push(small_model(short_envs("Mixed-v0"), policy="MultiInputPolicy"), video=True)
    assert "Going on without a video" in caplog.text
    assert "render mode 'rgb_array'" in caplog.text
    monkeypatch.setattr("gymnasium.envs.classic_control.PendulumEnv.render", lambda _: __import__("absent_viewer"))
    push(untrained(), video=True)
    assert "No module named 'absent_viewer'" in caplog.text
    monkeypatch.setattr("sb3_ext.runs.video.find_spec", lambda _: None)
    push(untrained(), video=True)
    assert "pip install 'sb3-ext[video]'" in caplog.text
    assert not any(b"replay.mp4" in name.encode() + content for name, content in server.repos[REPO].files().items())


def test_a_live_models_curve_is_that_of_its_monitors(server):
    push(model := small_model(short_envs("Paying-v0", 2, env_kwargs={"reward": 2}), policy_kwargs=None))
    steps, returns = monitored_returns(model.get_env())
    assert (steps.tolist(), returns.tolist()) == ([10, 10, 20, 20, 30, 30], [10] * 6)
    assert server.repos[REPO].files()["learning_curve.png"].startswith(b"\x89PNG")


def everything_in(files):
    """With zips opened, and their pickles decoded."""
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


def test_nothing_private_goes_up_from_a_run(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(socket, "gethostname", lambda: "ada-laptop")
    saving = {"stable_baselines3.common.callbacks.CheckpointCallback": {"save_freq": 999, "save_path": str(tmp_path)}}
    monitor = {"filename": str(tmp_path / "monitor")}
    push(small_run(out=tmp_path / "run", tensorboard=True, normalize=True, callback=saving, monitor_kwargs=monitor))
    assert_nothing_private(server.repos[REPO].files(), tmp_path)
    assert "A callback is left out" in caplog.text


def test_nothing_private_goes_up_from_a_live_model(server, tmp_path, monkeypatch):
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


def test_a_stock_models_zip_needs_nothing_of_ours():
    push(small_model(cls=sb3.PPO, learning_rate=lambda left: 1e-3 * left**2), dry_run="bundle")
    assert b"sb3_ext" not in b"".join(everything_in({"model.zip": Path("bundle/model.zip").read_bytes()}))
    assert sb3.PPO.load("bundle/model.zip", short_envs()).learn(16).lr_schedule(0.5) == pytest.approx(2.5e-4)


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
