"""``learn_resumably``: a training that is stopped and run again ends where an unbroken one does."""

import json
import signal
import zipfile
from collections import defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import TQC, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_ext import Restorable, UsageError, learn_resumably
from sb3_ext.resuming.store import Checkpoint, Store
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
    Calling,
    Subject,
    assert_identical,
    learned_state,
)
from tests.support.registered import Annealing, Goals, Paying, Scaled, Unrepeatable

TOTAL = 160


def classic(subject, n_envs=2, **kwargs):
    env_id = "CartPole-v1" if isinstance(subject.action_spaces[0], gym.spaces.Discrete) else "Pendulum-v1"
    return make_vec_env(lambda: gym.make(env_id, max_episode_steps=13), n_envs, **kwargs)


def interrupting(model, after):
    """Ctrl-C from the env, so that the training has no callback and takes its quickest path."""
    env, steps = model.env.unwrapped.envs[0].unwrapped, iter(range(10**6))
    step = env.step

    def stepping(action):
        if model.num_timesteps >= after and next(steps) == 0:
            signal.raise_signal(signal.SIGINT)
        return step(action)

    env.step = stepping
    return model


def assert_resumes_exactly(make, callback=lambda: None):
    unbroken = make().learn(TOTAL, callback())
    for stop in (41, 101):
        with pytest.raises(KeyboardInterrupt):
            learn_resumably(stopped := interrupting(make(), stop), TOTAL, "checkpoints", callback())
        assert stop < stopped.num_timesteps < TOTAL
    resumed = learn_resumably(make(), TOTAL, "checkpoints", callback())
    assert_identical(learned_state(resumed), learned_state(unbroken))
    assert [episode["r"] for episode in resumed.ep_info_buffer] == [episode["r"] for episode in unbroken.ep_info_buffer]
    assert (resumed.num_timesteps, resumed._n_updates) == (unbroken.num_timesteps, unbroken._n_updates)
    return resumed, unbroken


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_every_class(subject, backend):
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
def test_whatever_else_holds_state(variant):
    assert_resumes_exactly(VARIANTS[variant])


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_a_callbacks_own_state_and_its_changes_to_the_model(subject):
    resumed, unbroken = assert_resumes_exactly(lambda: subject.make(classic(subject)), lambda: [Annealing(15)])
    assert resumed.gamma == unbroken.gamma < 0.99


def test_a_callback_reaches_the_envs_as_it_does_in_a_bare_learn():
    def doubling(self):
        self.training_env.set_attr("by", 2 * self.training_env.envs[0].by)
        return True

    model = DOUBLE_DQN.make(DummyVecEnv([lambda: Scaled(Paying(), by=1)]))
    learn_resumably(model, 4, "checkpoints", Calling(doubling))
    assert model.replay_buffer.rewards[:4].ravel().tolist() == [1, 2, 4, 8]


def test_a_callbacks_defaultdict_need_not_be_picklable():
    def counting():
        callback = Calling(lambda self: not self.counts.update(steps=self.counts["steps"] + 1))
        callback.counts = defaultdict(lambda: 100)
        callback.nested = [defaultdict(lambda: 0)]
        return callback

    with pytest.raises(KeyboardInterrupt):
        learn_resumably(interrupting(DUAL_CLIP.make(Paying()), 5), 32, "checkpoints", counting())
    learn_resumably(DUAL_CLIP.make(Paying()), 32, "checkpoints", callback := counting())
    assert callback.counts == {"steps": 132}


def test_the_model_that_was_stopped_can_go_on_itself():
    make = VARIANTS["action noise, several envs"]
    with pytest.raises(KeyboardInterrupt):
        learn_resumably(model := interrupting(make(), 41), 80, "checkpoints")
    assert_identical(learned_state(learn_resumably(model, 80, "checkpoints")), learned_state(make().learn(80)))


def _pendulum():
    return Restorable(gym.make("Pendulum-v1"))


def test_envs_in_other_processes(caplog):
    def make():
        return DUAL_CLIP.make(SubprocVecEnv([_pendulum], "fork"))

    unbroken = make().learn(48)
    with pytest.raises(KeyboardInterrupt):
        learn_resumably(make(), 48, "checkpoints", Calling(rollout_end=lambda _: signal.raise_signal(signal.SIGINT)))
    assert_identical(learned_state(learn_resumably(make(), 48, "checkpoints")), learned_state(unbroken))
    assert not caplog.text


def test_an_env_that_cannot_be_restored_starts_new_episodes_and_says_so(caplog):
    def make():
        return DOUBLE_DQN.make(Unrepeatable(length=1000), n_steps=3)

    with pytest.raises(KeyboardInterrupt):
        learn_resumably(stopped := interrupting(make(), 40), 60, "checkpoints")
    resumed = learn_resumably(make(), 60, "checkpoints")
    assert "new episodes start" in caplog.text
    assert (resumed.num_timesteps, resumed.replay_buffer.size()) == (60, 60)
    np.testing.assert_array_equal(resumed.replay_buffer.observations[:41], stopped.replay_buffer.observations[:41])
    assert (
        np.flatnonzero(resumed.replay_buffer.dones).tolist()
        == np.flatnonzero(resumed.replay_buffer.timeouts).tolist()
        == [40]
    )


def test_a_finished_training_is_only_restored_and_the_env_is_left_as_it_was():
    first = learn_resumably(DOUBLE_DQN.make(Paying()), 40, "checkpoints", Calling(lambda self: self.n_calls < 30))
    again = learn_resumably(DOUBLE_DQN.make(Paying()), 40, "checkpoints")
    assert_identical(learned_state(again), learned_state(first))
    assert again.num_timesteps == 30
    assert not again.env.env_is_wrapped(Restorable)[0]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_signal_in_the_last_rollout_is_not_swallowed():
    with pytest.raises(SystemExit) as stopped:
        learn_resumably(DUAL_CLIP.make(), 16, "checkpoints", lambda *_: not signal.raise_signal(signal.SIGTERM))
    assert stopped.value.code == 143
    assert Store(Path("checkpoints")).newest().header["finished"]


@pytest.mark.parametrize(
    ("change", "total", "message"),
    [
        ({"gamma": 0.5}, 16, "gamma was 0.99 and is now 0.5"),
        ({"learning_rate": lambda left: 3e-4 * left}, 16, "learning_rate was"),
        ({"policy_kwargs": {"net_arch": [4]}}, 16, "network sizes was"),
        ({}, 32, "total_timesteps was 16"),
    ],
)
def test_a_changed_program_is_not_silently_given_the_old_settings(change, total, message):
    learn_resumably(DUAL_CLIP.make(), 16, "checkpoints")
    with pytest.raises(UsageError, match=message):
        learn_resumably(DUAL_CLIP.make(**change), total, "checkpoints")


def test_another_backend_goes_on_with_a_notice(caplog):
    with pytest.raises(KeyboardInterrupt):
        learn_resumably(interrupting(DUAL_CLIP.make(Paying()), 5), 32, "checkpoints")
    assert learn_resumably(DUAL_CLIP.make(Paying(), backend="torch"), 32, "checkpoints").num_timesteps == 32
    assert "backend was 'fused' and is now 'torch'" in caplog.text


def test_old_checkpoints_are_pruned_and_hold_only_the_filled_rows():
    learn_resumably(DOUBLE_DQN.make(Paying(), buffer_size=10**6), 12, "checkpoints", checkpoint_interval=0)
    paths = Store(Path("checkpoints")).paths()
    assert [path.name for path in paths] == ["step-11.ckpt", "step-12.ckpt"]
    assert paths[-1].stat().st_size < 100_000


@pytest.mark.parametrize(("seconds_to_write", "count"), [(0, 100), (4, 6)])
def test_the_automatic_interval_keeps_to_its_share_of_the_time(monkeypatch, seconds_to_write, count):
    from types import SimpleNamespace

    from sb3_ext.resuming import session

    clock, writes = SimpleNamespace(now=0), []
    monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Store, "write", lambda *_: writes.append(setattr(clock, "now", clock.now + seconds_to_write)))
    second = Calling(lambda _: setattr(clock, "now", clock.now + 1))
    learn_resumably(DOUBLE_DQN.make(Paying(), learning_starts=10**6, stats_window_size=1), 1000, "checkpoints", second)
    assert len(writes) in (count, count + 1)


def test_no_changed_byte_of_a_checkpoint_goes_unnoticed():
    model, store = DOUBLE_DQN.make(Paying(), buffer_size=20).learn(9), Store(Path("checkpoints"))
    store.write(Checkpoint({"timesteps": 9}, {"replay": model.replay_buffer}))
    (path,) = store.paths()
    whole, refused = path.read_bytes(), 0
    for position in range(0, len(whole), 3):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        if (checkpoint := store.newest()) is None:
            refused += 1
        else:  # A byte that means nothing, such as one of a date.
            assert checkpoint.header == {"format": 1, "timesteps": 9}
            np.testing.assert_array_equal(checkpoint.state["replay"].observations, model.replay_buffer.observations)
    assert refused > len(whole) / 4


def test_a_newer_format_is_refused_and_kept():
    Path("checkpoints").mkdir()
    with zipfile.ZipFile("checkpoints/step-5.ckpt", "w") as archive:
        archive.writestr("header.json", json.dumps({"format": 2}))
    with pytest.raises(UsageError, match="Upgrade sb3-ext"):
        learn_resumably(DUAL_CLIP.make(), 16, "checkpoints")
    assert Path("checkpoints/step-5.ckpt").exists()
