"""The step of SB3's ``VecNormalize`` in two kernels. SB3's takes some sixty calls to NumPy."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext._jit import helper, kernel
from sb3_ext._patches import is_foreign
from sb3_ext.fused.kernels.arrays import clip

_METHODS = ("step", "step_async", "step_wait", "normalize_obs", "_normalize_obs", "normalize_reward", "_update_reward")


def is_stock(env: Any) -> bool:
    """Return whether this is a ``VecNormalize`` of a ``Box`` that normalises as SB3's own does."""
    if not isinstance(env, VecNormalize) or not isinstance(env.observation_space, spaces.Box):
        return False
    statistics = [vars(env)[name] for name in ("obs_rms", "ret_rms") if name in vars(env)]
    if any(type(each) is not RunningMeanStd for each in statistics):
        return False
    if any(np.ndim(getattr(env, name)) for name in ("clip_obs", "clip_reward", "epsilon", "gamma")):
        return False
    if len(statistics) > 1 and np.shape(statistics[0].mean) != env.observation_space.shape:
        return False
    updates = [method for each in statistics for method in (each.update, each.update_from_moments)]
    return not any(map(is_foreign, [*(getattr(env, name) for name in _METHODS), *updates]))


@helper()
def _merged(values: np.ndarray, mean: float, variance: float, count: float) -> tuple[float, float]:
    """Return the mean and the variance once the values have been added (Chan et al., 1979)."""
    size, added_mean, squares = len(values), 0.0, 0.0
    for index in range(size):
        added_mean += values[index] / size
    for index in range(size):
        squares += (values[index] - added_mean) ** 2
    shift, total = added_mean - mean, count + size
    return mean + shift * size / total, (variance * count + squares + shift * shift * count * size / total) / total


@kernel("void(f8[:, ::1], f8[::1], f8[::1], f8, b1, f8, f8, f4[:, ::1])", checked=True)
def _normalize_observations(
    observations: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    count: float,
    updates: bool,
    eps: float,
    limit: float,
    out: np.ndarray,
) -> None:
    for column in range(observations.shape[1]):
        if updates:
            means[column], variances[column] = _merged(observations[:, column], means[column], variances[column], count)
        std = math.sqrt(variances[column] + eps)
        for row in range(len(out)):
            out[row, column] = clip((observations[row, column] - means[column]) / std, limit)


@kernel("UniTuple(f8, 2)(f8[::1], f8[::1], f8, f8, f8, f8, b1, b1, f8, f8, f4[::1])", checked=True)
def _normalize_rewards(
    rewards: np.ndarray,
    returns: np.ndarray,
    gamma: float,
    mean: float,
    variance: float,
    count: float,
    updates: bool,
    scales: bool,
    eps: float,
    limit: float,
    out: np.ndarray,
) -> tuple[float, float]:
    if updates:
        for env in range(len(rewards)):
            returns[env] = returns[env] * gamma + rewards[env]
        mean, variance = _merged(returns, mean, variance, count)
    for env in range(len(rewards)):
        out[env] = clip(rewards[env] / math.sqrt(variance + eps), limit) if scales else rewards[env]
    return mean, variance


def normalize_step(env: Any, observations: np.ndarray, rewards: np.ndarray, dones: np.ndarray, infos: Any) -> Any:
    """Do what ``step_wait`` does with the wrapped env's step. As there, statistics are replaced and not written to."""
    env.old_obs, env.old_reward, n_envs, updates = observations, rewards, len(dones), bool(env.training)
    if env.norm_obs:
        moments, rows = env.obs_rms, observations.astype(np.float64, "C").reshape(n_envs, -1)
        means, variances = np.array(moments.mean, np.float64, order="C"), np.array(moments.var, np.float64, order="C")
        observations, statistics = np.empty(observations.shape, np.float32), (means.ravel(), variances.ravel())
        settings = moments.count, updates, env.epsilon, env.clip_obs
        _normalize_observations(rows, *statistics, *settings, observations.reshape(n_envs, -1))
        if updates:
            moments.mean, moments.var, moments.count = means, variances, moments.count + n_envs
    else:
        observations = observations.copy()

    moments, scaled, env.returns = env.ret_rms, np.empty(n_envs, np.float32), env.returns.astype(np.float64)
    running = env.gamma, float(moments.mean), float(moments.var), moments.count
    scaling = updates, bool(env.norm_reward), env.epsilon, env.clip_reward
    mean, variance = _normalize_rewards(rewards.astype(np.float64), env.returns, *running, *scaling, scaled)
    if updates:
        moments.mean, moments.var, moments.count = np.float64(mean), np.float64(variance), moments.count + n_envs
    for index in dones.nonzero()[0].tolist():
        env.returns[index] = 0
        if "terminal_observation" in infos[index]:
            infos[index]["terminal_observation"] = env.normalize_obs(infos[index]["terminal_observation"])
    return observations, scaled, dones, infos
