"""An everyday script: PPO on four Hoppers under ``VecNormalize``, with SB3's evaluation and checkpoint callbacks."""

import tempfile
from typing import Any

import gymnasium
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.workloads import Trainer, Workload, make_model

N_ENVS, EPISODES, EPISODE_LENGTH = 4, 5, 500
PERIOD = 10_240
"""The steps from one evaluation and checkpoint to the next, which are five whole rollouts."""
WORKLOAD = Workload("DualClipPPO", "PPO", "Hopper-v5", {"n_steps": 512}, normalized=True)


class FixedLength(gymnasium.Wrapper):
    """Every episode has the same length, or the contestant that learnt less would spend less time in evaluation.

    A hopper that falls is reset and goes on, since one that lies on the ground takes longer to simulate.
    """

    def reset(self, **options: Any) -> Any:
        self._steps = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation, _ = self.env.reset()
        self._steps += 1
        return observation, reward, False, self._steps == EPISODE_LENGTH, info


def make_job(contestant: str) -> Trainer:
    """Each call trains for one period, whatever it is asked for, and so holds one evaluation and one checkpoint."""
    model, folder = make_model(WORKLOAD, contestant, N_ENVS), tempfile.TemporaryDirectory()
    raw = make_vec_env(lambda: FixedLength(gymnasium.make(WORKLOAD.env)), seed=1)
    eval_env, calls = VecNormalize(raw, training=False, norm_reward=False), PERIOD // N_ENVS
    # The best model is not saved, because how often that happens would depend on the scores.
    evaluation = EvalCallback(eval_env, n_eval_episodes=EPISODES, eval_freq=calls, log_path=folder.name, verbose=0)
    callbacks = [evaluation, CheckpointCallback(calls, folder.name, save_vecnormalize=True)]

    def train(_: int, folder: Any = folder) -> int:  # The folder is deleted once nothing refers to it.
        before, evaluations = model.num_timesteps, len(evaluation.evaluations_length)
        model.learn(PERIOD, callbacks, reset_num_timesteps=False)
        if evaluation.evaluations_length[evaluations:] != [[EPISODE_LENGTH] * EPISODES]:
            raise RuntimeError(f"A round of {contestant} did not hold exactly one whole evaluation.")
        return int(model.num_timesteps - before)

    return train
