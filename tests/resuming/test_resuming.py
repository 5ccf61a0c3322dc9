"""``learn_resumably``: a training that is stopped and run again ends where an unbroken one does."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import TQC, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from sb3_ext import learn_resumably
from tests.support.algorithms import (
    DISCRETE_SAC,
    DOUBLE_DQN,
    DUAL_CLIP,
    HUBER_SAC,
    HUBER_TD3,
    RAINBOW,
    SHORT_DQN,
    SHORT_PPO,
    SHORT_REPLAY,
    SUBJECTS,
    Subject,
    assert_identical,
    learned_state,
)
from tests.support.registered import Goals
from tests.support.resuming import assert_resumes_exactly, classic, interrupting


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_every_class_resumes_exactly(subject, backend):
    replay = {} if subject.on_policy else {"prioritized_replay": True, "n_steps": 3, "buffer_size": 70}
    assert_resumes_exactly(
        lambda: subject.make(classic(subject), backend=backend, learning_rate=lambda left: 0.003 * left, **replay)
    )


def normalized_and_stacked(subject):
    return VecFrameStack(VecNormalize(classic(subject)), 2)


def noise():
    return OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))


HER = {"replay_buffer_class": HerReplayBuffer, "learning_starts": 20}
STOCK_PPO, STOCK_DQN = Subject(PPO, DUAL_CLIP.action_spaces, SHORT_PPO), Subject(DQN, RAINBOW.action_spaces, SHORT_DQN)
STOCK_SAC = Subject(SAC, HUBER_SAC.action_spaces, SHORT_REPLAY)
VARIANTS = {
    "wrappers": lambda: DUAL_CLIP.make(normalized_and_stacked(DUAL_CLIP), recompute_advantage=True),
    "off-policy wrappers": lambda: DISCRETE_SAC.make(VecNormalize(classic(DISCRETE_SAC))),
    "action noise": lambda: HUBER_TD3.make(classic(HUBER_TD3, 1), action_noise=noise()),
    "action noise, several envs": lambda: HUBER_TD3.make(classic(HUBER_TD3), action_noise=noise()),
    "whole episodes": lambda: HUBER_TD3.make(classic(HUBER_TD3, 1), train_freq=(1, "episode")),
    "gSDE": lambda: DUAL_CLIP.make(classic(HUBER_TD3), use_sde=True),
    "off-policy gSDE": lambda: HUBER_SAC.make(classic(HUBER_SAC), use_sde=True, train_freq=4),
    "warm-up": lambda: DOUBLE_DQN.make(classic(DOUBLE_DQN), learning_starts=120),
    "shared memory": lambda: DOUBLE_DQN.make(
        classic(DOUBLE_DQN), optimize_memory_usage=True, replay_buffer_kwargs={"handle_timeout_termination": False}
    ),
    "hindsight": lambda: DOUBLE_DQN.make(Goals(4), **HER),
    "prioritized hindsight": lambda: RAINBOW.make(Goals(4), **HER),
    "MuJoCo": lambda: HUBER_TD3.make(VecNormalize(make_vec_env(lambda: gym.make("Hopper-v5"), 2))),
    "SB3's PPO": lambda: STOCK_PPO.make(VecMonitor(classic(STOCK_PPO))),
    "SB3's DQN": lambda: STOCK_DQN.make(classic(STOCK_DQN), n_steps=2),
    "SB3's SAC": lambda: STOCK_SAC.make(classic(STOCK_SAC), train_freq=4),
    "TQC": lambda: STOCK_SAC.make(classic(STOCK_SAC), cls=TQC, train_freq=4),
    "RecurrentPPO": lambda: STOCK_PPO.make(
        classic(STOCK_PPO), cls=RecurrentPPO, policy="MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 4}
    ),
}


@pytest.mark.filterwarnings("ignore:The environment is already wrapped with a `Monitor`")
@pytest.mark.parametrize("variant", VARIANTS)
def test_wrappers_noise_and_stock_algorithms_resume_exactly(variant):
    assert_resumes_exactly(VARIANTS[variant])


@pytest.mark.quick
def test_the_stopped_model_itself_can_resume():
    make = VARIANTS["action noise, several envs"]
    with pytest.raises(KeyboardInterrupt):
        learn_resumably(model := interrupting(make(), 41), 80, "checkpoints")
    assert_identical(learned_state(learn_resumably(model, 80, "checkpoints")), learned_state(make().learn(80)))
