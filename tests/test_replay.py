"""The replay buffer against a list of transitions and a plain loop."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.buffers import ring
from sb3_ext.buffers.replay import ExtReplayBuffer

NUMBER = spaces.Box(-1e6, 1e6, (1,))


def filled(rewards, endings, capacity=20, n_steps=3, gamma=0.5):
    buffer = ExtReplayBuffer(capacity, NUMBER, NUMBER, n_steps=n_steps, gamma=gamma)
    for step, (reward, ending) in enumerate(zip(rewards, endings, strict=True)):
        info = {"TimeLimit.truncated": ending == "limit"}
        buffer.add(np.float32([step]), np.float32([step + 0.5]), np.zeros(1), reward, ending != "", [info])
    return buffer


def read(buffer, *slots):
    return ring.read(buffer, np.array(slots), buffer.n_steps, buffer.gamma, None)


def test_a_windows_discount_is_for_its_own_length():
    endings = ["", "", "limit", "limit", "", "", "", "", ""]
    drawn = read(filled([0] * 9, endings, n_steps=4, gamma=0.99), 0, 3, 4)
    assert drawn.discounts == pytest.approx([0.99**3, 0.99, 0.99**4])


@pytest.mark.parametrize("ending", ["limit", "terminal"])
def test_a_window_stops_with_its_episode(ending):
    drawn = read(filled([1, 2, 50], ["", ending, ""]), 0)
    assert (drawn.rewards, drawn.discounts, drawn.next_observations) == (2, 0.25, 1.5)
    assert drawn.terminated == (ending == "terminal")


def test_a_window_stops_at_the_write_position():
    drawn = read(filled([1, 2, 3, 4, 5, 6], [""] * 6, capacity=4), 0)
    assert (drawn.rewards, drawn.discounts) == (8, 0.25)


@given(data=st.data(), rows=st.integers(1, 6), n_envs=st.integers(1, 3), n_steps=st.integers(1, 8), keyed=st.booleans())
def test_samples_are_those_of_a_plain_list(data, rows, n_envs, n_steps, keyed):
    wrap = (lambda values: {"x": values}) if keyed else (lambda values: values)
    space = spaces.Dict(x=NUMBER) if keyed else NUMBER
    buffer = ExtReplayBuffer(rows * n_envs, space, NUMBER, n_envs=n_envs, n_steps=n_steps, gamma=0.5)
    step_of_env = st.tuples(st.integers(-9, 9), st.sampled_from(["", "", "", "limit", "terminal"]))
    history = data.draw(st.lists(st.lists(step_of_env, min_size=n_envs, max_size=n_envs), min_size=1, max_size=15))
    cuts = data.draw(st.sets(st.integers(0, 15), max_size=2))
    for time, steps in enumerate(history):
        names = np.float32([[10 * time + env] for env in range(n_envs)])
        rewards, endings = zip(*steps, strict=True)
        infos = [{"TimeLimit.truncated": ending == "limit"} for ending in endings]
        buffer.add(wrap(names), wrap(-names), names + 0.5, np.array(rewards), np.array(endings) != "", infos)
        if time in cuts:
            ring.cut_episodes(buffer)

    def window(time, env):
        total = 0
        for length, now in enumerate(range(time, len(history)), start=1):
            reward, ending = history[now][env]
            total += 0.5 ** (length - 1) * reward
            if ending or now in cuts or length == n_steps:
                break
        return 10 * time + env, 10 * time + env + 0.5, -(10 * now + env), ending == "terminal", total, 0.5**length

    np.random.seed(0)
    columns = [(part["x"] if isinstance(part, dict) else part).flatten().tolist() for part in buffer.sample(400)[:6]]
    kept = range(max(0, len(history) - rows), len(history))
    assert set(zip(*columns, strict=True)) == {window(time, env) for time in kept for env in range(n_envs)}
