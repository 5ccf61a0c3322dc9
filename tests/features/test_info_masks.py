"""Masks in ``info["action_mask"]`` train exactly as those of ``action_masks()`` do."""

import json
import signal
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_ext import DiscreteSAC, DoubleDQN, DualClipPPO, learn_resumably, runs
from tests.support.algorithms import DISCRETE_SAC, DOUBLE_DQN, DUAL_CLIP, RECURRENT, Calling, assert_identical, weights
from tests.support.envs import Restricted


class InInfo(gym.Env):
    """Hides the method of an env that fails on an illegal action, and gives its masks as Taxi does."""

    def __init__(self, **kwargs):
        self.inner = Restricted(**kwargs)
        self.observation_space, self.action_space = self.inner.observation_space, self.inner.action_space

    def _info(self):
        masks = self.inner.masks.astype(np.int8)
        return {"action_mask": tuple(np.split(masks, [2])) if self.action_space.shape else masks}

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)[0], self._info()

    def step(self, action):
        return *self.inner.step(action)[:4], self._info()


VECTORISED = {
    "dummy": lambda make: VecNormalize(DummyVecEnv([make] * 2)),
    "subprocess": lambda make: SubprocVecEnv([make] * 2, "fork"),
    "next step": lambda make: gym.vector.SyncVectorEnv([make] * 2),
    "same step": lambda make: gym.vector.SyncVectorEnv([make] * 2, autoreset_mode="SameStep"),
}


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("subject", "kind"),
    [
        *((subject, "dummy") for subject in (DUAL_CLIP, DOUBLE_DQN, DISCRETE_SAC, RECURRENT)),
        (DOUBLE_DQN, "subprocess"),
        (DOUBLE_DQN, "next step"),
        (DUAL_CLIP, "next step"),
        (DUAL_CLIP, "same step"),
    ],
    ids=str,
)
def test_the_weights_are_those_of_the_method(subject, kind):
    def trained(make):
        model = subject.make(VECTORISED[kind](make), use_action_masks=True, policy="MlpPolicy")
        model.learn(64).learn(32, reset_num_timesteps=False).env.close()
        return weights(model)

    assert_identical(trained(InInfo), trained(Restricted))


def test_a_multi_discrete_mask_may_be_a_tuple():
    env = partial(InInfo, action_space=spaces.MultiDiscrete([2, 3]))
    model = DualClipPPO.recommended(env, seed=0, n_envs=2, n_steps=16, batch_size=16).learn(64)
    assert model.use_action_masks
    assert len(model.env.envs[0].unwrapped.inner.history) >= 32


def test_a_resume_is_exact():
    def make():
        return DOUBLE_DQN.make(DummyVecEnv([partial(gym.make, "Taxi-v4")]), use_action_masks=True)

    def stop(callback):
        if callback.num_timesteps == 30:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        learn_resumably(make(), 60, "checkpoints", Calling(stop))
    assert_identical(weights(learn_resumably(make(), 60, "checkpoints")), weights(make().learn(60)))


@pytest.mark.quick
def test_recommended_switches_them_on():
    assert DiscreteSAC.recommended("Taxi-v4").use_action_masks
    assert DoubleDQN.recommended(gym.make_vec("Taxi-v4", 2)).use_action_masks
    assert not DoubleDQN.recommended("CartPole-v1").use_action_masks


@pytest.mark.parametrize(("algo", "options"), [("double-dqn", {"recommended": True}), ("maskable-ppo", {})])
def test_the_commands_follow_them_on_taxi(command, algo, options):
    overrides = {"eval_episodes": 1, "n_envs": 1} | ({} if options else {"n_steps": 64})
    run = runs.train(algo, "Taxi-v4", timesteps=64, seed=0, overrides=overrides, out="run", **options)
    # Taxi takes 10 for an illegal pick-up or drop-off, and otherwise 1 a step.
    score = json.loads(command("evaluate run --episodes 2 --stochastic --baseline random --json").out)
    assert min(score["returns"] + score["baseline"]["returns"]) >= -200
    with np.load(runs.record_demonstrations(run, episodes=1)) as steps:
        assert steps["action_masks"][np.arange(200), steps["actions"]].all()
