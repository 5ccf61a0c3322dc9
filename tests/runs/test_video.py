"""Recording a run's model as a video."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.runs import PAYING, frames_of, train


@pytest.mark.quick
@pytest.mark.parametrize(("name", "codec"), [("video.mp4", "h264"), ("-a: b.GIF", "gif")])
def test_a_video_shows_the_env_of_training(command, tmp_path, name, codec):
    train(env_kwargs={"reward": 7})
    assert command(f"video run --episodes 2 '--out={name}'").out == f"{name}\n"
    metadata, frames = frames_of(tmp_path / name)
    assert (metadata["codec"].rstrip(","), metadata["fps"], len(frames)) == (codec, 10, 12)
    assert frames[-1][10, 10] == pytest.approx([140] * 3, abs=4)


def test_a_video_of_gymnasiums_env_needs_no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    train("CartPole-v1", env_kwargs={"max_episode_steps": 6}, eval_freq=0)
    program = "from sb3_ext.runs import record_video; record_video('run')"
    subprocess.run([sys.executable, "-c", program], check=True)
    metadata, frames = frames_of("run/replay.mp4")
    assert (metadata["size"], len(frames)) == ((600, 400), 7)
    assert frames[0].std() > 0


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        (PAYING, "video.avi", "must end in .mp4 or .gif"),
        ("tests.support.registered:Pictures-v0", "video.mp4", "rgb_array"),
    ],
)
def test_a_video_that_cannot_be_made_leaves_no_file(command, tmp_path, env, name, message):
    train(env, timesteps=32, eval_freq=0, policy="MlpPolicy")
    assert message in command(f"video run --out {name}", status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_without_ffmpeg_there_is_an_error_and_no_success(command, monkeypatch):
    train()
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "no-such-ffmpeg")
    assert "ffmpeg cannot be run" in command("video run", status=2).err
    assert not list(Path("run").glob("*mp4*"))
