"""Estimating advantages, standardising them, and the statistics that are logged."""

import math

import numpy as np

from sb3_ext._jit import kernel
from sb3_ext.fused.graph.entry import graph_kernel


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[::1], b1[::1], f8, f8, f4[:, ::1])", checked=True)
def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    episode_starts: np.ndarray,
    last_values: np.ndarray,
    last_dones: np.ndarray,
    gamma: float,
    gae_lambda: float,
    advantages: np.ndarray,
) -> None:
    """Fill ``advantages`` by GAE (Schulman et al., 2016). The matrices are ``(step, env)``."""
    for env in range(rewards.shape[1]):
        next_value, non_terminal, advantage = np.float64(last_values[env]), 1.0 - last_dones[env], 0.0
        for step in range(len(rewards) - 1, -1, -1):
            error = rewards[step, env] + gamma * non_terminal * next_value - values[step, env]
            advantages[step, env] = advantage = error + gamma * gae_lambda * non_terminal * advantage
            next_value, non_terminal = np.float64(values[step, env]), 1.0 - episode_starts[step, env]


@graph_kernel("void(f4[::1])")
def standardize(advantages: np.ndarray) -> None:
    """Do what ``functional.policy_gradient.standardize`` does, in place."""
    count, total, squares = len(advantages), 0.0, 0.0
    if count < 2:
        return
    for index in range(count):
        total += advantages[index]
    for index in range(count):
        squares += (advantages[index] - total / count) ** 2
    std = math.sqrt(squares / (count - 1)) + 1e-8
    for index in range(count):
        advantages[index] = (advantages[index] - total / count) / std


@kernel("void(f8[:, ::1], f8[:, ::1])", checked=True)
def moments(table: np.ndarray, results: np.ndarray) -> None:
    """Fill two rows with the mean and the variance of each of the table's rows."""
    for row in range(len(table)):
        total = squares = 0.0
        for value in table[row]:
            total += value
        for value in table[row]:
            squares += (value - total / table.shape[1]) ** 2
        results[0, row], results[1, row] = total / table.shape[1], squares / table.shape[1]
