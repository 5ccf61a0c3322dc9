"""A run's periodic evaluations, and its best model."""

import signal
from pathlib import Path

import pytest
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import Agent, runs
from sb3_ext.resuming.session import Session
from sb3_ext.runs import eval_callback
from sb3_ext.runs.eval_callback import Evaluator
from tests.support.runs import train


@pytest.mark.quick
def test_the_best_model_has_its_own_statistics():
    scores = iter([1.0, 9.0, 2.0, 3.0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(eval_callback, "evaluate_model", lambda *_, **__: runs.Score((next(scores),), (1,), 0))
        train(normalize=True, eval_freq=32)
    for best, steps in ((True, 64), (False, 128)):
        agent = Agent.load("run", best=best)
        assert agent.model.num_timesteps == steps
        normalizer = agent.make_vec_env()
        assert isinstance(normalizer, VecNormalize)
        assert normalizer.obs_rms.count == pytest.approx(steps + 1, abs=0.01)
        assert normalizer.obs_rms.mean == pytest.approx([50, 50], abs=5)


def test_without_evaluations_there_is_no_best_model(command):
    train(eval_freq=0)
    assert "eval_freq: 0" in command("evaluate run --best", status=2).err


@pytest.mark.quick
def test_a_failed_last_evaluation_keeps_the_trained_model():
    with pytest.raises(ValueError, match="own bug"):
        train(timesteps=32, eval_episodes=10, env_kwargs={"fails_at": 40})
    assert Agent.load("run").model.num_timesteps == 32


@pytest.mark.quick
def test_a_signal_saves_before_an_evaluation_that_is_due(monkeypatch):
    def evaluate(_):
        assert list(Path("run/checkpoints").iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr(Session, "_on_rollout_end", lambda _: signal.raise_signal(signal.SIGTERM))
    monkeypatch.setattr(Evaluator, "evaluate", evaluate)
    with pytest.raises(KeyboardInterrupt):
        train("CartPole-v1", eval_freq=1, checkpoint_interval=None)
