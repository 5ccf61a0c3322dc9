"""PPO's collection alone on 64 CartPoles: Gymnasium's NumPy vector env against ``DummyVecEnv``."""

from typing import Any

import gymnasium
import numpy as np

from benchmarks.tables import Rows, rate, ratio
from benchmarks.worker import Worker, interleaved
from benchmarks.workloads import Trainer

N_ENVS = 64


class TransitionCounter:
    """Counts the real transitions of a vectorised CartPole, which spends the step after an episode's end on a reset.

    It counts in the env, so the result does not depend on what the model takes for a step.
    """

    def __init__(self, envs: Any) -> None:
        self.count, self._envs, self._step = 0, envs, envs.step
        envs.step = self._counting_step  # A wrapper would change the class that the model is given.

    def _counting_step(self, actions: np.ndarray) -> Any:
        self.count += self._envs.num_envs - int(np.count_nonzero(self._envs.prev_done))
        return self._step(actions)


def make_job(kind: str) -> Trainer:
    """``kind`` is ``dummy`` or ``vector``."""
    from stable_baselines3.common.env_util import make_vec_env

    from sb3_ext import DualClipPPO

    if kind == "vector":
        envs: Any = gymnasium.make_vec("CartPole-v1", N_ENVS, vectorization_mode="vector_entry_point")
        counter = TransitionCounter(envs)
    else:
        envs = make_vec_env(lambda: gymnasium.make("CartPole-v1"), N_ENVS, seed=0)
    model = DualClipPPO("MlpPolicy", envs, n_steps=128, seed=0, device="cpu", backend="fused")
    # Without updates, both sides keep the same policy, and so end their episodes equally often.
    model.train = lambda: None

    def transitions() -> int:
        return counter.count if kind == "vector" else model.num_timesteps

    def collect(steps: int) -> int:
        before = transitions()
        model.learn(steps, reset_num_timesteps=False)
        if model._n_updates:
            raise RuntimeError("The model made updates, so the time is not that of collection alone.")
        return transitions() - before

    return collect


def rows(workers: dict[str, Worker], rounds: int) -> Rows:
    """``workers`` are ``dummy`` and ``vector``."""
    yield ["Workload", "DummyVecEnv transitions/s", "Vector env transitions/s", "Vector env / DummyVecEnv"]
    times = interleaved(workers, lambda kind: ("collection", kind), rounds)
    dummy, vector = times["dummy"], times["vector"]
    yield [f"PPO, {N_ENVS} CartPoles", rate(dummy), rate(vector), ratio(dummy, vector)]
