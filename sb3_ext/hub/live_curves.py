"""The learning curve of a model that has no run: from the episodes that its envs' ``Monitor`` wrappers remember."""

import logging
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

_RECENT = 100

logger = logging.getLogger("sb3_ext")


def monitored_returns(env: VecEnv | None) -> tuple[np.ndarray, np.ndarray]:
    """The steps of all envs at each episode's end, and the mean return of the episodes just before."""
    episodes: list[tuple[int, float]] = []
    if env is not None and all(env.env_is_wrapped(Monitor)):
        records = zip(env.env_method("get_episode_lengths"), env.env_method("get_episode_rewards"), strict=True)
        for lengths, returns in records:
            episodes += zip((np.cumsum(lengths) * env.num_envs).tolist(), returns, strict=True)
    steps, returns = np.array(sorted(episodes, key=lambda each: each[0])).reshape(-1, 2).T
    totals, ends = np.concatenate([[0], np.cumsum(returns)]), np.arange(1, len(returns) + 1)
    starts = np.maximum(ends - _RECENT, 0)
    return steps, (totals[ends] - totals[starts]) / (ends - starts)


def write_monitored_curve(path: Path, env: VecEnv | None) -> None:
    steps, returns = monitored_returns(env)
    if len(steps) < 2:
        logger.warning("Going on without a learning curve: no Monitor on the model's env has seen two episodes.")
        return
    figure = Figure(figsize=(6, 4), layout="constrained")
    panel = figure.add_subplot(xlabel="Steps, as Monitor counted them", ylabel="Return of recent training episodes")
    panel.plot(steps, returns)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)
