"""The replay buffer against a list of transitions and a plain loop."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.buffers import adapter
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.functional.observations import map_parts

NUMBER = spaces.Box(-1e6, 1e6, (1,))


def filled(rewards, endings, capacity=20, n_steps=3, gamma=0.5):
    buffer = ExtReplayBuffer(capacity, NUMBER, NUMBER, n_steps=n_steps, gamma=gamma)
    for step, (reward, ending) in enumerate(zip(rewards, endings, strict=True)):
        info = {"TimeLimit.truncated": ending == "limit"}
        buffer.add(np.float32([step]), np.float32([step + 0.5]), np.zeros(1), reward, ending != "", [info])
    return buffer


def read(buffer, *slots):
    return buffer._read_transitions(np.array(slots), None)


@pytest.mark.quick
def test_a_windows_discount_is_for_its_own_length():
    endings = ["", "", "limit", "limit", "", "", "", "", ""]
    drawn = read(filled([0] * 9, endings, n_steps=4, gamma=0.99), 0, 3, 4)
    assert drawn.discounts == pytest.approx([0.99**3, 0.99, 0.99**4])


@pytest.mark.quick
@pytest.mark.parametrize("ending", ["limit", "terminal"])
def test_a_window_stops_with_its_episode(ending):
    drawn = read(filled([1, 2, 50], ["", ending, ""]), 0)
    assert (drawn.rewards, drawn.discounts, drawn.next_observations) == (2, 0.25, 1.5)
    assert drawn.terminated == (ending == "terminal")


@pytest.mark.quick
def test_a_window_stops_at_the_write_position():
    drawn = read(filled([1, 2, 3, 4, 5, 6], [""] * 6, capacity=4), 0)
    assert (drawn.rewards, drawn.discounts) == (8, 0.25)


@pytest.mark.parametrize("strategy", [None, pytest.param("future", marks=pytest.mark.quick), "final", "episode"])
@given(
    data=st.data(),
    rows=st.integers(1, 6),
    n_envs=st.integers(1, 3),
    n_steps=st.integers(1, 8),
    kind=st.sampled_from(["flat", "image", "dict"]),
    prioritized=st.booleans(),
    normalised=st.booleans(),
    saved_at=st.integers(0, 15),
)
def test_samples_are_those_of_a_plain_list(
    strategy, data, rows, n_envs, n_steps, kind, prioritized, normalised, saved_at
):
    """Each observation names its time and env, so a sample says which entries of the list it was made from."""
    part = spaces.Box(0, 255, (1, 1, 1), np.uint8) if kind == "image" else NUMBER
    keys = ["observation", "achieved_goal", "desired_goal"] if strategy or kind == "dict" else None
    space = spaces.Dict(dict.fromkeys(keys, part)) if keys else part

    def observed(names):
        names = np.reshape(names, (n_envs, *part.shape)).astype(part.dtype)
        return dict(zip(keys, (names, names, 0 * names), strict=True)) if keys else names

    options = {"n_steps": n_steps, "gamma": 0.5, "prioritized": prioritized, "alpha": 1, "beta": 1, "eps": 1}
    hindsight = {"goal_selection_strategy": strategy, "n_sampled_goal": 2, "copy_info_dict": True, "env": FakeGoalEnv()}
    buffer = ExtReplayBuffer(rows * n_envs, space, NUMBER, n_envs=n_envs, **options, **hindsight)
    step_of_env = st.tuples(st.integers(-9, 9), st.sampled_from(["", "", "", "limit", "terminal"]))
    history = data.draw(st.lists(st.lists(step_of_env, min_size=n_envs, max_size=n_envs), min_size=1, max_size=15))
    cuts = data.draw(st.sets(st.integers(0, 15), max_size=2))
    priorities, largest = {}, 1
    for time, steps in enumerate(history):
        names = 10 * time + np.arange(n_envs)
        rewards, endings = zip(*steps, strict=True)
        infos = [{"TimeLimit.truncated": ending == "limit", "bonus": time} for ending in endings]
        buffer.add(observed(names), observed(names + 5), names + 0.5, np.array(rewards), np.array(endings) != "", infos)
        priorities |= dict.fromkeys(names.tolist(), largest)
        if prioritized:
            error = data.draw(st.integers(-2, 2))
            buffer.update_priorities([time % rows * n_envs], [error])
            priorities[10 * time], largest = abs(error) + 1, max(largest, abs(error) + 1)
        if time in cuts:
            adapter.end_episodes(buffer)
        if time == saved_at:
            buffer = pickle.loads(pickle.dumps(buffer))
            buffer.set_env(FakeGoalEnv())
    kept = range(max(0, len(history) - rows), len(history))

    def ends(time, env):
        return history[time][env][1] or time in cuts or time == kept[-1]

    def goals(time, env):
        """Return the original goal, 0, and those that hindsight may put in its place."""
        last = next(now for now in kept if now >= time and ends(now, env))
        first = max([kept[0], *(now + 1 for now in kept if now < time and ends(now, env))])
        times = {None: [], "future": range(time, last + 1), "final": [last], "episode": range(first, last + 1)}
        return [0, *(10 * now + env + 5 for now in times[strategy])]

    def window(time, env, goal):
        total = 0
        for length, now in enumerate(range(time, len(history)), start=1):
            reward = 10 * now + env + 5 - goal + now if goal else history[now][env][0]
            total += 0.5 ** (length - 1) * (np.clip(reward / 2, -3, 3) if normalised else reward)
            if ends(now, env) or length == n_steps:
                break
        name, terminated = 10 * time + env, history[now][env][1] == "terminal"
        return (
            name,
            10 * now + env + 5,
            goal,
            goal,
            name + 0.5,
            terminated,
            total,
            0.5**length,
            time % rows * n_envs + env,
        )

    np.random.seed(0)
    samples = buffer.sample(8000, HalvingNormalizer() if normalised else None)
    pair = samples.observations, samples.next_observations
    observations = (
        [each[key] for key in ("observation", "desired_goal") for each in pair] if keys else [*pair, *[0 * pair[0]] * 2]
    )
    assert observations[0].numpy().dtype == (np.float32 if normalised else part.dtype)
    fields = [
        *(2 * each if normalised else each for each in observations),
        *samples[1:2],
        *samples[3:6],
        samples.indices,
    ]
    columns = [field.flatten().tolist() for field in fields]
    expected = {window(time, env, goal) for time in kept for env in range(n_envs) for goal in goals(time, env)}
    assert set(zip(*columns, strict=True)) == expected
    drawn = np.array([priorities[name] for name in columns[0]])
    assert samples.weights.flatten().numpy() == pytest.approx(drawn.min() / drawn)


class FakeGoalEnv:
    """Stands in for a goal env."""

    def env_method(self, name, achieved, desired, infos, indices):
        assert (name, indices) == ("compute_reward", [0])
        return [achieved.ravel().astype(float) - desired.ravel() + [info["bonus"] for info in infos]]


class HalvingNormalizer:
    """Stands in for ``VecNormalize``, with numbers that stay exact."""

    def normalize_obs(self, observations):
        return map_parts(lambda part: part.astype(np.float32) / 2, observations)

    def normalize_reward(self, rewards):
        return np.clip(rewards / 2, -3, 3)
