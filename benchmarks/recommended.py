"""The scaled scores of sweeps of the recipes: ``python -m benchmarks.recommended [RESULTS.csv ...]``.

A score of 0 is that of random actions, and 1 is the reference: the rule of a real-unit env, or a published score.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium

from benchmarks import shipped
from benchmarks.plants import Plant
from sb3_ext.runs.agent import EVALUATION_SEED

EPISODES = 20
_TIANSHOU_PPO = {"HalfCheetah-v5": 5784, "Hopper-v5": 2609, "Walker2d-v5": 3589}
_SAC_TARGETS = {"HalfCheetah-v5": 4500, "Hopper-v5": 2400, "Walker2d-v5": 3000}


def _mean_return(env: gymnasium.Env, act: Callable[[Any], Any]) -> float:
    """Play the episodes on which a sweep scores its runs."""
    total = 0.0
    for episode in range(EPISODES):
        (observation, _), is_over = env.reset(seed=None if episode else EVALUATION_SEED), False
        while not is_over:
            observation, reward, *ends, _ = env.step(act(observation))
            total, is_over = total + float(reward), any(ends)
    return total / EPISODES


@cache
def random_and_reference(algorithm: str, env_id: str) -> tuple[float, float]:
    env = gymnasium.make(env_id)
    env.action_space.seed(0)
    random = _mean_return(env, lambda _: env.action_space.sample())
    if isinstance(env.unwrapped, Plant):
        return random, _mean_return(env, env.unwrapped.rule)
    if env_id in _TIANSHOU_PPO:
        return random, (_TIANSHOU_PPO if algorithm.endswith(("ppo", "a2c")) else _SAC_TARGETS)[env_id]
    return random, shipped.published("dqn" if algorithm in ("discrete-sac", "rainbow") else algorithm, env_id)[1]
