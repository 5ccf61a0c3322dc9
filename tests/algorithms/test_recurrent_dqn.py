"""``RecurrentDQN``: its buffer against a list of episodes, its states, and its targets."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.tasks import Recall
from sb3_ext import RecurrentDQN
from sb3_ext.buffers.sequences import SequenceReplayBuffer
from sb3_ext.functional.windows import sequence_errors
from tests.support.algorithms import DOUBLE_DQN, RECURRENT, Calling, distance, logs, set_last_output, weights
from tests.support.envs import MIXED, VECTOR, Fixed, Restricted, several
from tests.support.resuming import assert_resumes_exactly, classic

ENDINGS = st.sampled_from([None, None, None, None, "terminated", "truncated"])


@given(
    rows=st.integers(1, 3).flatmap(lambda n_envs: st.lists(st.tuples(*[ENDINGS] * n_envs), min_size=1, max_size=30)),
    capacity=st.integers(4, 12),
    length=st.integers(1, 4),
    n_steps=st.integers(1, 4),
    burn_in=st.integers(0, 5),
    reset_at=st.integers(0, 30),
)
def test_the_buffer_against_a_list_of_episodes(rows, capacity, length, n_steps, burn_in, reset_at):
    """A step is known by one number, which is its observation, its reward and its state."""
    n_envs, number = len(rows[0]), spaces.Box(0, np.inf, (1,))
    buffer = SequenceReplayBuffer(capacity * n_envs, number, spaces.Discrete(999), torch.device("cpu"), n_envs, (1,))
    buffer.configure(length, n_steps, 0.6, 0.4)
    episodes, running, ending_of, after = [], [None] * n_envs, {}, {}
    for time, endings in enumerate(rows):
        steps = np.arange(time * n_envs, (time + 1) * n_envs)
        for env, (step, ending) in enumerate(zip(steps, endings, strict=True)):
            if running[env] is None:
                running[env] = []
                episodes.append(running[env])
            running[env].append(step)
            is_over = ending or time == reset_at
            ending_of[step], after[step] = ending, step + (0.5 if is_over else n_envs)
            running[env] = None if is_over else running[env]
        buffer.states[buffer.pos] = steps[:, None]
        infos = [{"TimeLimit.truncated": ending == "truncated"} for ending in endings]
        buffer.add(steps, np.array([after[step] for step in steps]), steps, steps, [*map(bool, endings)], infos)
        if time == reset_at:
            buffer._end_episodes()

    buffer, oldest = pickle.loads(pickle.dumps(buffer)), max(len(rows) - capacity, 0) * n_envs
    expected = {each[at]: (each, at) for each in episodes for at in range(0, len(each), length) if each[at] >= oldest}
    starts, importance = buffer.draw(4 * len(expected))
    drawn = buffer.read(starts, importance, burn_in, 0.5, None)
    assert set(drawn.observations[:, 0, 0]) == set(expected)
    real, burned_in = iter(range(10**6)), iter(range(10**6))
    for row, first in enumerate(drawn.observations[:, 0, 0]):
        episode, at = expected[first]
        trained = episode[at : at + length]
        assert (drawn.states[row, 0], drawn.is_real[row].sum()) == (first, len(trained))
        assert drawn.has_burn_in[row] == (0 < burn_in <= at and episode[at - burn_in] >= oldest)
        if drawn.has_burn_in[row]:
            assert drawn.burn_in[index := next(burned_in), :, 0].tolist() == episode[at - burn_in : at]
            assert drawn.burn_in_states[index, 0] == episode[at - burn_in]
        for time, step in enumerate(trained):
            window, index = episode[at + time :][:n_steps], next(real)
            assert drawn.observations[row, time, 0] == drawn.steps.actions[index, 0] == step
            assert drawn.observations[row, drawn.bootstrap_times[index], 0] == after[window[-1]]
            assert drawn.steps.rewards[index] == sum(each * 0.5**k for k, each in enumerate(window))
            assert drawn.steps.discounts[index] == (ending_of[window[-1]] != "terminated") * 0.5 ** len(window)


def test_each_observation_is_stored_once():
    buffer = RECURRENT.make(RECURRENT.env(spaces.Box(0, 1, (1000,))), buffer_size=100).learn(100).replay_buffer
    assert len(pickle.dumps(buffer)) < 4000 * (100 + buffer.dones.sum() + 1) + 70_000  # The rest is mostly states.


def test_a_priority_mixes_the_largest_error_and_the_mean():
    is_real = np.array([[True, True, True], [True, False, False]])
    assert sequence_errors(np.array([1.0, -4, 1, 2]), is_real) == pytest.approx([0.9 * 4 + 0.1 * 2, 2])


@pytest.mark.parametrize("space", [VECTOR, MIXED], ids=["flat", "dict"])
@pytest.mark.parametrize("burn_in", [0, 2, 5])
def test_with_frozen_weights_a_replay_gives_the_values_seen_when_acting(space, burn_in):
    env = several(lambda: RECURRENT.env(space), 3)
    options = {"learning_starts": 10**6 if burn_in else 0, "learning_rate": 0.0, "buffer_size": 60}
    model, seen = RECURRENT.make(env, burn_in=burn_in, policy_kwargs={"n_lstm_layers": 2}, **options), []
    hook = model.q_net.q_net.register_forward_hook(lambda *call: seen.append(call[2]) if call[2].ndim == 2 else None)
    buffer = model.learn(90).replay_buffer
    hook.remove()
    starts, importance = buffer.draw(100)
    sequences = buffer.read(starts, importance, burn_in, 0.9, None)
    assert sequences.has_burn_in.any() == bool(burn_in)
    sequences.states[sequences.has_burn_in] = 9  # A burn-in must replace these.
    stored, replayed = torch.stack(seen[20:] + seen[10:20]), model._unroll(model.q_net, sequences)
    for row, time in zip(*sequences.is_real.nonzero(), strict=True):
        torch.testing.assert_close(replayed[row, time], stored[(starts[row] // 3 + time) % 20, starts[row] % 3])


def test_only_a_finished_envs_state_is_reset_and_exploring_moves_it_on():
    model, batch = RECURRENT.make(), np.ones((2, 3), np.float32)
    model.exploration_rate = 1.0
    _, first = model.predict(batch)
    _, second = model.predict(batch, first, np.array([True, False]))
    assert first[0].shape == first[1].shape == (1, 2, 64)
    assert np.array_equal(second[0][:, 0], first[0][:, 0])
    assert not np.allclose(second[0][:, 1], first[0][:, 1])
    with pytest.raises(ValueError, match=r"state must be a pair of arrays of the shape \(1, 1, 64\)"):
        model.predict(batch[0], first)


def test_epsilon_greedy_exploration_is_drawn_per_env():
    model = RECURRENT.make()
    model.exploration_rate, batch = 0.3, np.ones((3000, 3), np.float32)
    greedy = model.predict(batch, deterministic=True)[0]
    assert (model.predict(batch)[0] != greedy).mean() == pytest.approx(0.3 * 2 / 3, abs=0.03)


@pytest.mark.quick
@pytest.mark.parametrize(("double_q", "masks", "next_value"), [(True, True, 2), (False, True, 4), (False, False, 100)])
def test_the_loss_of_one_sequence(double_q, masks, next_value):
    options = {"learning_rate": 0.0, "tau": 0.0, "gamma": 0.5, "n_steps": 2, "learning_starts": 2, "huber_delta": None}
    model = RECURRENT.make(Fixed(), double_q=double_q, use_action_masks=masks, **options)
    set_last_output(model.q_net, [1e-6, 0, 0])
    set_last_output(model.q_net_target, [2, 4, 100])
    targets = np.array([1.5 + 0.25 * next_value] * 2 + [1 + 0.5 * next_value])
    assert logs(model.learn(3))["train/loss"] == pytest.approx(np.mean(targets**2 / 2), rel=1e-4)


def test_an_update_runs_the_lstm_a_fixed_number_of_times_and_no_gradient_enters_the_burn_in():
    model, calls = RECURRENT.make(Fixed(), sequence_length=9, burn_in=4, learning_starts=99).learn(60), []
    model.q_net.lstm.register_forward_hook(lambda _, __, out: calls.append((out[0].shape[1], out[0].requires_grad)))
    model.train(1)
    assert calls == [(4, False), (9 + 3, True)]


@pytest.mark.parametrize(
    "options",
    [
        {"sequence_length": 5},
        {"burn_in": 0},
        {"n_steps": 1},
        {"prioritized_replay": True},
        {"rnd_coef": 5.0},
    ],
    ids=str,
)
def test_each_option_changes_the_update(options):
    assert distance(weights(RECURRENT.make(**options).learn(40)), weights(RECURRENT.make().learn(40))) > 1e-5


def test_priorities_are_set_and_survive_a_change_of_options():
    model = RECURRENT.make(prioritized_replay=True).learn(40)
    model.save_replay_buffer("replay")
    (other := RECURRENT.make(prioritized_replay=True)).load_replay_buffer("replay")
    values = model.replay_buffer._priorities.values
    assert len(set(values)) > 5
    assert np.array_equal(other.replay_buffer._priorities.values, values)
    other.sequence_length, other.prioritized_replay = 2, False
    buffer = other._sampler.buffer()
    assert np.array_equal(buffer._priorities.values, buffer.ages[:40, 0] % 2 == 0)


def test_no_illegal_action_is_taken():
    assert RECURRENT.make(several(Restricted), use_action_masks=True).learn(90).num_timesteps == 90


def test_a_resume_is_exact():
    options = {"prioritized_replay": True, "buffer_size": 70, "train_freq": 2}
    assert_resumes_exactly(lambda: RECURRENT.make(VecNormalize(classic(RECURRENT)), **options))


def test_a_callback_that_predicts_leaves_the_state_of_training_alone():
    def predict(callback):
        callback.model.predict(np.ones(3, np.float32), deterministic=True)

    assert distance(weights(RECURRENT.make().learn(30, Calling(predict))), weights(RECURRENT.make().learn(30))) == 0


def test_with_its_defaults_it_learns_to_recall():
    model = RecurrentDQN("MlpLstmPolicy", several(Recall, 2), seed=0).learn(3000)
    assert evaluate_policy(model, several(lambda: Monitor(Recall()), 4), 40)[0] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequence_length": 0}, "sequence_length must be"),
        ({"burn_in": -1}, "burn_in must be"),
        ({"buffer_size": 2}, "buffer_size must hold sequence_length=3"),
        ({"optimize_memory_usage": True}, "optimize_memory_usage cannot be used with RecurrentDQN"),
        ({"replay_buffer_kwargs": {"n_sampled_goal": 4}}, "replay_buffer_kwargs cannot be used with RecurrentDQN"),
        ({"backend": "fused"}, "RecurrentDQN has no fused engine"),
        ({"dueling": True}, "dueling"),
        ({"policy": type(DOUBLE_DQN.make().policy)}, "must subclass sb3_ext.policies.RecurrentDQNPolicy"),
        ({"policy_kwargs": {"lstm_hidden_size": 0}}, "lstm_hidden_size must be"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RECURRENT.make(gym.make("CartPole-v1"), **options)


def test_buffers_of_the_two_kinds_are_not_mixed_up():
    RECURRENT.make().learn(5).save_replay_buffer("sequences")
    DOUBLE_DQN.make().learn(5).save_replay_buffer("steps")
    with pytest.raises(ValueError, match="does not hold sequences"):
        RECURRENT.make().load_replay_buffer("steps")
    with pytest.raises(ValueError, match="holds sequences"):
        DOUBLE_DQN.make().load_replay_buffer("sequences")


def test_steps_taken_without_masks_do_not_inherit_those_of_the_rows_that_they_replace():
    RECURRENT.make(Restricted(), use_action_masks=True, buffer_size=10).learn(10).save_replay_buffer("masked")
    (model := RECURRENT.make(RECURRENT.env(action_space=spaces.Discrete(4)))).load_replay_buffer("masked")
    assert model.learn(10).replay_buffer._masks.all()


def test_it_explores_through_a_predict_with_sb3s_signature():
    class AlwaysFirstAction(RecurrentDQN):
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            actions, state = super().predict(observation, state, episode_start, deterministic)
            return 0 * actions, state

    assert not RECURRENT.make(cls=AlwaysFirstAction, learning_starts=0).learn(8).replay_buffer.actions.any()


def test_an_episode_that_goes_on_after_loading_keeps_its_state():
    (model := RECURRENT.make(env := several(Fixed, 1)).learn(2)).save("model")
    loaded = RecurrentDQN.load("model", env, force_reset=False).learn(1, reset_num_timesteps=False)
    assert np.array_equal(loaded.replay_buffer.states[0, 0], np.array(model._last_lstm_states)[:, :, 0])
    assert RecurrentDQN.load("model", several(Fixed, 3)).learn(3, reset_num_timesteps=False).num_timesteps == 5
