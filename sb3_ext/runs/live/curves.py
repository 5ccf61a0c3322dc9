"""The learning curve of a model that has no run, from the episodes that its env's ``Monitor`` wrappers recorded."""

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

_EPISODE_WINDOW = 100


def monitor_returns(env: VecEnv | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the step count of all envs at the end of each episode, and the moving average of the returns."""
    episodes: list[tuple[int, float]] = []
    if env is not None and all(env.env_is_wrapped(Monitor)):
        records = zip(env.env_method("get_episode_lengths"), env.env_method("get_episode_rewards"), strict=True)
        for lengths, returns in records:
            episodes += zip((np.cumsum(lengths) * env.num_envs).tolist(), returns, strict=True)
    steps, returns = np.array(sorted(episodes, key=lambda each: each[0])).reshape(-1, 2).T
    totals, ends = np.concatenate([[0], np.cumsum(returns)]), np.arange(1, len(returns) + 1)
    starts = np.maximum(ends - _EPISODE_WINDOW, 0)
    return steps, (totals[ends] - totals[starts]) / (ends - starts)
