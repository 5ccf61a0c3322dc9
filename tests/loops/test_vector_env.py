"""A Gymnasium vector env as SB3's tools see it, and what is refused."""

import copy
import logging
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import vector
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise, VectorizedActionNoise
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from sb3_ext import DoubleDQN, DualClipPPO, NonFiniteError, as_vec_env, learn_resumably
from sb3_ext.buffers import rollouts
from sb3_ext.loops import random_actions
from tests.support.algorithms import DOUBLE_DQN, DUAL_CLIP, HUBER_SAC, RECURRENT, Calling, assert_identical, weights
from tests.support.envs import TORQUE
from tests.support.vector_envs import KINDS, TIME, Counting, counting, length

pytestmark = pytest.mark.quick


def summaries(model):
    return [(each["r"], each["l"]) for each in model.ep_info_buffer], list(model.ep_success_buffer)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wrap", [lambda env: env, vector.RecordEpisodeStatistics, vector.DictInfoToList])
def test_episodes_are_logged_as_monitor_logs_them(kind, wrap):
    ours, theirs = (summaries(DUAL_CLIP.make(env).learn(16)) for env in (wrap(counting(kind, 1)), counting("dummy", 1)))
    for found, expected in zip(ours, theirs, strict=True):
        assert len(found) >= 4
        assert found == expected[: len(found)]


def test_the_statistics_of_a_recorder_in_the_env_are_used():
    scaled = vector.TransformReward(vector.RecordEpisodeStatistics(counting("NextStep")), lambda rewards: rewards * 9)
    assert summaries(DUAL_CLIP.make(scaled).learn(1)) == summaries(DUAL_CLIP.make(counting("NextStep")).learn(1))


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_vec_monitor_changes_no_log():
    monitored = VecMonitor(as_vec_env(counting("batched")))
    assert summaries(DUAL_CLIP.make(monitored).learn(1)) == summaries(DUAL_CLIP.make(counting("batched")).learn(1))


@pytest.mark.parametrize("kind", KINDS)
def test_evaluation_sees_the_episodes_of_a_dummy_vec_env(kind):
    model = DUAL_CLIP.make(counting(kind))
    ours, theirs = (
        evaluate_policy(model, env, 9, return_episode_rewards=True) for env in (model.get_env(), counting("dummy"))
    )
    assert sorted(zip(*ours, strict=True)) == sorted(zip(*theirs, strict=True))
    callback = EvalCallback(as_vec_env(counting(kind)), n_eval_episodes=9, eval_freq=16, verbose=0)
    model.learn(1, callback)
    assert callback.last_mean_reward == pytest.approx(np.mean(theirs[0]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_a_callback_finds_an_info_for_each_env(subject, kind):
    steps = []
    subject.make(counting(kind)).learn(30, Calling(lambda self: steps.append(dict(self.locals))))
    for step in steps:  # They are read late, after the env has written other steps into its arrays.
        infos = copy.deepcopy(step["infos"])
        assert type(infos) is list
        for env, (info, done) in enumerate(zip(infos, step["dones"], strict=True)):
            _, episode, time, _ = info["terminal_observation"] if done else step["new_obs"][env]
            assert info["time"] == time
            assert done == ("episode" in info) == (time == length(env, episode))
            assert info["TimeLimit.truncated"] == (done and episode % 2 == 1)


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN, HUBER_SAC, RECURRENT], ids=str)
@pytest.mark.filterwarnings("ignore:The number of environments used is greater")
@pytest.mark.parametrize("wrap", [as_vec_env, lambda envs: VecNormalize(as_vec_env(envs))], ids=["bare", "normalised"])
def test_no_python_runs_for_each_env_at_each_step(subject, wrap, monkeypatch):
    monkeypatch.setattr("tests.support.vector_envs.length", lambda env, episode: np.where(env == 0, 2, 999))

    if subject is RECURRENT:  # It runs on torch, which leaves VecNormalize to SB3.
        wrap = as_vec_env

    def lines_run(count):
        options = {} if subject.on_policy else {"learning_starts": 4 * count, "gradient_steps": 0, "buffer_size": 9999}
        options |= {"action_noise": NormalActionNoise(np.zeros(2), np.ones(2))} if subject is HUBER_SAC else {}
        model, lines = subject.make(wrap(counting("batched", count, subject.action_spaces[0])), **options).learn(1), []

        def trace(frame, event, argument):
            lines.append(None)
            return trace

        earlier = sys.gettrace()
        stop = Calling(lambda self: sys.settrace(trace if self.n_calls < 12 else earlier) or self.n_calls < 12)
        model.learn(16 * count, stop)
        return len(lines)

    few = lines_run(100)
    assert lines_run(300) < few + 200


def test_a_seed_gives_a_sync_vector_env_the_training_of_a_dummy_vec_env():
    envs = gymnasium.make_vec("CartPole-v1", 2, "sync", vector_kwargs={"autoreset_mode": "SameStep"})
    ours, theirs = (weights(DUAL_CLIP.make(env).learn(128)) for env in (envs, make_vec_env("CartPole-v1", 2)))
    assert_identical(ours, theirs)


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_a_seed_repeats_a_batched_env(subject):
    envs = (gymnasium.make_vec("CartPole-v1", 4, "vector_entry_point") for _ in range(2))
    assert_identical(*(weights(subject.make(vector.NormalizeObservation(env)).learn(128)) for env in envs))


@pytest.mark.parametrize("kind", ["NextStep", "SameStep"])
def test_dicts_with_images_are_stored_with_their_final_observations(kind):
    space = spaces.Dict(count=Counting.observation_space, image=spaces.Box(0, 255, (36, 36, 1), np.uint8))

    def make(index):
        def with_image(seen):
            return {"count": seen, "image": np.full((36, 36, 1), seen[TIME], np.uint8)}

        return gymnasium.wrappers.TransformObservation(Counting(index), with_image, space)

    envs = SyncVectorEnv([partial(make, index) for index in range(2)], autoreset_mode=kind)
    batch = DOUBLE_DQN.make(envs, policy="MultiInputPolicy", learning_starts=99).learn(30).replay_buffer.sample(99)
    assert (batch.next_observations["image"][:, 0, 0, 0] == batch.observations["count"][:, TIME] + 1).all()


def test_set_env_and_load_take_a_vector_env():
    model = DOUBLE_DQN.make(counting("dummy")).learn(30)
    model.set_env(envs := counting("batched"))
    model.learn(30, reset_num_timesteps=False).save("model")
    model.save_replay_buffer("buffer")
    # The env is in mid-run, and the loaded model cannot know which of its steps will be resets.
    loaded = DoubleDQN.load("model", env=envs, force_reset=False)
    loaded.load_replay_buffer("buffer")
    batch = loaded.learn(30, reset_num_timesteps=False).replay_buffer.sample(500)
    assert (batch.next_observations[:, TIME] == batch.observations[:, TIME] + 1).all()


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecNormalize(as_vec_env(env))])
def test_a_reward_that_is_not_finite_stops_training(wrap):
    envs = vector.TransformReward(counting("batched"), lambda rewards: np.where(rewards > 5, np.inf, rewards))
    with pytest.raises(NonFiniteError, match="the reward is inf"):
        DUAL_CLIP.make(wrap(envs)).learn(1)


def test_attributes_of_single_envs():
    env = as_vec_env(vector.ClipReward(counting("NextStep"), 0, 1))
    env.set_attr("episode", 6, indices=1)
    assert env.get_attr("episode") == [-1, 6, -1]
    assert env.env_method("reset", indices=[1])[0][0].tolist() == [1, 7, 0, 0]
    assert not env.has_attr("missing")


def test_an_async_vector_env_survives_a_question_about_a_missing_attribute():
    model = DOUBLE_DQN.make(AsyncVectorEnv([partial(Counting, index) for index in range(2)]), use_action_masks=True)
    try:
        assert not model.env.has_attr("missing")
        assert model.learn(20).env.get_attr("index") == [0, 1]
        with pytest.raises(ValueError, match="only some of its envs"):
            model.env.env_method("reset", indices=0)
    finally:
        model.env.close()


def test_a_missing_mode_is_taken_for_the_default_unless_the_env_shows_otherwise():
    envs = counting("SameStep")
    del envs.metadata["autoreset_mode"]
    DUAL_CLIP.make(envs).learn(1)  # Its attribute still tells.
    hidden = counting("batched")
    hidden.metadata, hidden.reset, hidden.step = {}, envs.reset, envs.step
    with pytest.warns(UserWarning, match="has no metadata"), pytest.raises(ValueError, match="SAME_STEP"):
        DUAL_CLIP.make(hidden).learn(1)


def test_the_disabled_mode_and_other_actions_are_refused():
    with pytest.raises(ValueError, match="autoreset mode is disabled"):
        DUAL_CLIP.make(counting("Disabled"))
    with pytest.raises(ValueError, match="only supports Discrete"):
        DOUBLE_DQN.make(counting("batched", 2, TORQUE))


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (DUAL_CLIP, {"rollout_buffer_class": type("Mine", (RolloutBuffer,), {})}),
        (DOUBLE_DQN, {"replay_buffer_class": type("Mine", (ReplayBuffer,), {})}),
        (DOUBLE_DQN, {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}),
    ],
)
def test_a_buffer_that_would_sample_reset_steps_is_refused(subject, options):
    with pytest.raises(ValueError, match=r"(Mine|optimize_memory_usage).* only resets an env.*SameStep"):
        subject.make(counting("batched"), **options).learn(30)
    subject.make(counting("SameStep"), **options).learn(30)


def test_an_override_of_train_is_warned_of():
    class Mine(DualClipPPO):
        def train(self):
            super().train()

    with pytest.warns(UserWarning, match=r"Mine\.train reads the rollout buffer"):
        DUAL_CLIP.make(counting("batched"), cls=Mine).learn(1)


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_resuming_starts_new_episodes_and_says_so(subject, caplog):
    def fail(callback):
        if callback.num_timesteps > 60:
            raise RuntimeError("stopped")

    with pytest.raises(RuntimeError, match="stopped"):
        learn_resumably(subject.make(counting("batched")), 96, "run", Calling(fail), checkpoint_interval=0)
    steps = Calling()
    with caplog.at_level(logging.WARNING, "sb3_ext"):
        model = learn_resumably(subject.make(counting("batched")), 96, "run", steps)
    assert "new episodes start" in caplog.text
    assert model.num_timesteps == 96


def test_a_same_step_env_must_give_its_final_observation_under_either_name():
    def giving(name):
        def step(actions):
            *outcome, info = SyncVectorEnv.step(envs, actions)
            return *outcome, {key.replace("final_obs", name): value for key, value in info.items()}

        envs = counting("SameStep")
        envs.step = step
        return DUAL_CLIP.make(envs)

    assert_identical(*(weights(giving(name).learn(1)) for name in ("final_obs", "final_observation")))
    with pytest.raises(ValueError, match=r"info\['final_obs'\]"):
        giving("other").learn(1)


def test_as_vec_env_refuses_a_single_env():
    with pytest.raises(ValueError, match="VectorEnv; got a Counting"):
        as_vec_env(Counting(0, TORQUE))


def test_noise_for_many_envs_is_what_each_would_draw():
    noise = VectorizedActionNoise(NormalActionNoise(np.array([0, 5.0]), np.array([1, 0.1])), 6)
    found = random_actions.noise(noise)
    np.random.seed(0)
    np.testing.assert_array_equal(found, noise(), strict=True)


@pytest.mark.parametrize("size", [1, 2, 64, 9000])
def test_the_last_minibatch_is_at_least_half_full(size):
    buffer = RolloutBuffer(1, TORQUE, TORQUE, n_envs=8192)
    for count in [*range(1, 200), *range(7800, 8192)]:
        rollouts.mark_reset_steps(buffer, {0: np.arange(8192) >= count})
        chosen = rollouts.even_batch_size(buffer, size)
        assert min(size, count) / 2 <= chosen <= size
        assert (count % chosen or chosen) >= chosen / 2
