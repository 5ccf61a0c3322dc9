"""The commands that play a trained model's episodes, as functions."""

from pathlib import Path
from typing import Any

from sb3_ext.runs.agent import Agent, AgentSource, as_agent
from sb3_ext.runs.baselines import Baseline
from sb3_ext.runs.evaluation import EVALUATION_SEED, evaluate_model
from sb3_ext.runs.folder import file_for
from sb3_ext.runs.score import Score
from sb3_ext.runs.window import showing


def evaluate(
    run: AgentSource,
    episodes: int = 20,
    *,
    best: bool = False,
    seed: int = EVALUATION_SEED,
    deterministic: bool = True,
    trust_remote_code: bool = False,
    baseline: Baseline | None = None,
    **options: Any,
) -> Score:
    """Score a path, an agent or a model. The arguments are ``Agent.load``'s and ``Agent.evaluate``'s."""
    agent = as_agent(run, best=best, trust_remote_code=trust_remote_code, **options)
    return agent.evaluate(episodes, seed=seed, deterministic=deterministic, baseline=baseline)


def record_video(
    run: str | Path,
    out: str | Path | None = None,
    episodes: int = 1,
    *,
    best: bool = False,
    seed: int = EVALUATION_SEED,
    deterministic: bool = True,
    trust_remote_code: bool = False,
    **options: Any,
) -> Path:
    """Record a video of a run's model, and return its path, which is ``out`` or else a file in the run's folder.

    :param options: further arguments of ``Agent.load``
    """
    path = file_for(Path(run), "replay.mp4", best=best) if out is None else Path(out)
    agent = Agent.load(run, best=best, trust_remote_code=trust_remote_code, **options)
    agent.record_video(path, episodes, seed=seed, deterministic=deterministic)
    return path


def enjoy(
    run: AgentSource,
    episodes: int = 5,
    *,
    seed: int = EVALUATION_SEED,
    deterministic: bool = True,
    **options: Any,
) -> Score | None:
    """Show the first episodes that ``evaluate`` plays in a window. Return their score, unless the window was closed.

    :param options: the arguments of ``Agent.load``
    """
    agent = as_agent(run, **options)
    with showing(agent._config) as window:
        return evaluate_model(agent._config, agent.model, agent._statistics(), episodes, seed, deterministic, window)
    return None
