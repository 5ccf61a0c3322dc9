"""The sequences of replay and of a rollout, against lists of episodes."""

import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_ext.buffers import rollout_sequences
from sb3_ext.buffers.sequences import SequenceReplayBuffer
from sb3_ext.functional.windows import sequence_errors
from tests.support.algorithms import RECURRENT, RECURRENT_SAC

NUMBER = spaces.Box(0, np.inf, (1,))


def rows_of(entries):
    return st.integers(1, 3).flatmap(lambda n_envs: st.lists(st.tuples(*[entries] * n_envs), min_size=1, max_size=30))


@given(
    rows=rows_of(st.sampled_from([None, None, None, None, "terminated", "truncated"])),
    capacity=st.integers(4, 12),
    length=st.integers(1, 4),
    n_steps=st.integers(1, 4),
    burn_in=st.integers(0, 5),
    shortens=st.booleans(),
    reset_at=st.integers(0, 30),
    action_space=st.sampled_from([spaces.Discrete(999), NUMBER]),
)
def test_replay_against_a_list_of_episodes(rows, capacity, length, n_steps, burn_in, shortens, reset_at, action_space):
    """A step is known by one number, which is its observation, its action, its reward and its state."""
    n_envs = len(rows[0])
    buffer = SequenceReplayBuffer(capacity * n_envs, NUMBER, action_space, torch.device("cpu"), n_envs, (1,))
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
    starts, importance = buffer._sample_slots(4 * len(expected))
    drawn = buffer.read(starts, importance, burn_in, 0.5, None, shortens_burn_in=shortens)
    assert set(drawn.history.observations[:, 0, 0]) == set(expected)

    def previous_actions(history, row):
        count = history.lengths[row]
        return np.where(history.is_first[row, :count], -1, history.previous_actions[row, :count, 0]).tolist()

    real = iter(range(10**6))
    for row, first in enumerate(drawn.history.observations[:, 0, 0]):
        episode, at = expected[first]
        trained, before = episode[at : at + length], [-1, *episode]
        assert (drawn.history.states[row, 0], drawn.is_real[row].sum()) == (first, len(trained))
        assert previous_actions(drawn.history, row) == before[at : at + length + n_steps]
        earlier = [step for step in episode[max(at - burn_in, 0) : at] if step >= oldest]
        earlier = earlier if shortens or len(earlier) == burn_in else []
        assert drawn.burn_in.observations[row, : drawn.burn_in.lengths[row], 0].tolist() == earlier
        assert previous_actions(drawn.burn_in, row) == before[at - len(earlier) : at]
        assert drawn.burn_in.states[row, 0] == [*earlier, first][0]
        for time, step in enumerate(trained):
            window, index = episode[at + time :][:n_steps], next(real)
            assert drawn.history.observations[row, time, 0] == drawn.steps.actions[index, 0] == step
            assert drawn.history.observations[row, drawn.bootstrap_times[index], 0] == after[window[-1]]
            assert (drawn.steps.observations[index, 0], drawn.next_observations[index, 0]) == (step, after[window[-1]])
            assert drawn.steps.rewards[index] == sum(each * 0.5**k for k, each in enumerate(window))
            assert drawn.steps.discounts[index] == (ending_of[window[-1]] != "terminated") * 0.5 ** len(window)


def test_each_observation_is_stored_once():
    buffer = RECURRENT.make(RECURRENT.env(spaces.Box(0, 1, (1000,))), buffer_size=100).learn(100).replay_buffer
    assert len(pickle.dumps(buffer)) < 4000 * (100 + buffer.dones.sum() + 1) + 70_000  # The rest is mostly states.


@pytest.mark.quick
@pytest.mark.parametrize("sequence_length", [2, 200])
def test_a_step_takes_the_same_bytes_at_any_capacity_and_length(sequence_length):
    def size(capacity):
        buffer = RECURRENT_SAC.make(buffer_size=capacity, sequence_length=sequence_length).replay_buffer
        return sum(
            each.nbytes for each in [*vars(buffer).values(), buffer._priorities._tree] if hasattr(each, "nbytes")
        )

    # The observation has 12, the action 8, the state 512, the reward, flags and age 20, and the priority 8 to 16.
    assert all(560 <= size(capacity) / capacity <= 568 for capacity in (1000, 30_000))


def test_a_priority_mixes_the_largest_error_and_the_mean():
    is_real = np.array([[True, True, True], [True, False, False]])
    assert sequence_errors(np.array([1.0, -4, 1, 2]), is_real) == pytest.approx([0.9 * 4 + 0.1 * 2, 2])


@pytest.mark.quick
@given(starts=rows_of(st.sampled_from([0, 0, 0, 0, 1])), length=st.integers(1, 6), size=st.integers(6, 20))
def test_a_rollout_is_cut_at_each_episode_and_divided_into_whole_sequences(starts, length, size):
    n_envs, expected = len(starts[0]), []
    buffer = RolloutBuffer(len(starts), NUMBER, NUMBER, "cpu", n_envs=n_envs)
    buffer.episode_starts[:], buffer.full = starts, True
    for env in range(n_envs):
        for step, row in enumerate(starts):
            if step == 0 or row[env] or len(expected[-1]) == length:
                expected.append([])
            expected[-1].append(step * n_envs + env)
    parts = rollout_sequences.cut(buffer, length).shuffled().split(size)
    found = [each.tolist() for part in parts for each in np.split(part.slots, np.cumsum(part.lengths)[:-1])]
    assert sorted(found) == sorted(expected)
    count = -(-buffer.rewards.size // size)
    assert len(parts) <= count
    assert all(abs(len(part.slots) - buffer.rewards.size / count) < length + 1 for part in parts)
