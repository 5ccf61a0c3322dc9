"""The video and the learning curve of a bundle."""

import pytest

from sb3_ext.hub.export.packing import monitor_returns
from tests.support.hub import REPO, push, short_envs, small_model, untrained

pytestmark = pytest.mark.usefixtures("server")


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


@pytest.mark.quick
def test_a_live_models_curve_is_that_of_its_monitors(server):
    push(model := small_model(short_envs("Paying-v0", 2, env_kwargs={"reward": 2}), policy_kwargs=None))
    steps, returns = monitor_returns(model.get_env())
    assert (steps.tolist(), returns.tolist()) == ([10, 10, 20, 20, 30, 30], [10] * 6)
    assert server.repos[REPO].files()["learning_curve.png"].startswith(b"\x89PNG")
