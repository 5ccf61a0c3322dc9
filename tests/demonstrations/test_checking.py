"""Demonstrations are checked against the spaces, and cut into episodes."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext import UsageError
from sb3_ext.demonstrations.checking import as_buffer
from tests.support.algorithms import DQFD, played
from tests.support.demonstrations import SHIFTED
from tests.support.envs import IMAGE, TORQUE, VECTOR, Noise


@pytest.mark.quick
@given(st.lists(st.sampled_from([0, 0, 1, 2]), min_size=1, max_size=12), st.sampled_from([np.int8, np.float64, bool]))
def test_a_window_stops_at_each_flag_each_jump_and_the_end(events, flags):
    events, numbers = np.array(events), np.cumsum([0, *events[:-1]]) * 100.0 + np.arange(len(events))
    arrays = {"observations": numbers[:, None], "next_observations": numbers[:, None] + 1, "rewards": numbers.tolist()}
    arrays |= {"actions": np.full((len(events), 1), -4.0), "terminations": (events == 1).astype(flags)}
    buffer = as_buffer(arrays | {"truncations": [0] * len(events)}, spaces.Box(0, 1, (1,)), SHIFTED, False)
    assert buffer.dones[:, 0].tolist() == [*(events[:-1] > 0), 1]
    assert np.array_equal(buffer.dones[:, 0] > buffer.timeouts[:, 0], events == 1)
    assert set(buffer.actions.ravel()) == {1}


@pytest.mark.quick
def test_images_are_taken_in_either_order_of_axes():
    arrays = played(Noise(IMAGE, SHIFTED), 4)
    model = DQFD.make(Noise(IMAGE, SHIFTED), policy="CnnPolicy", demonstrations=arrays)
    assert np.array_equal(
        model._sampler.expert_buffer().observations[:, 0], arrays["observations"].transpose(0, 3, 1, 2)
    )


def with_bad_value(name, row, value, dtype=float):
    array = played(Noise(VECTOR, SHIFTED))[name].astype(dtype)
    array[row] = value
    return {name: array}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (with_bad_value("actions", 7, 0), r"in row 7 of actions, 0.0 lies outside Discrete\(3, start=-5\)"),
        (with_bad_value("actions", 2, -4.5), "in row 2 of actions, -4.5 lies outside"),
        (with_bad_value("rewards", 3, np.nan), "in row 3 of rewards, nan is not finite"),
        (with_bad_value("next_observations", 5, 1e300), r"in row 5 of next_observations, 1e\+300 is not finite"),
        (with_bad_value("terminations", 1, 2), "in row 1 of terminations, 2.0 lies outside"),
        (with_bad_value("action_masks", 4, 0), "in row 4 of actions, -5 is not allowed by action_masks"),
        (
            with_bad_value("next_action_masks", 0, 0),
            "in row 0 of next_action_masks, 0 actions are allowed in mid-episode",
        ),
        (with_bad_value("rewards", 0, None, object), "rewards is not an array of plain numbers"),
        (with_bad_value("rewards", 0, "x", str), "rewards must hold numbers"),
        ({"observations": np.zeros((24, 4))}, r"observations has the shape \(24, 4\), .* must be \(24, 3\)"),
        ({"rewards": np.zeros(23)}, r"rewards has the shape \(23,\)"),
        ({"actions": np.zeros(0)}, "no episodes"),
        ({"terminations": None, "terminals": np.zeros(24)}, "there is no array terminations, only .*terminals"),
        ({"format": np.array(2)}, "format 2. Upgrade"),
        ({"format": np.array("rlds")}, "format must be one number, or absent; got rlds"),
    ],
)
def test_bad_demonstrations_are_refused_with_the_array_and_the_row(changes, message):
    arrays = played(Noise(VECTOR, SHIFTED)) | changes
    np.savez("bad", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(UsageError, match=f"demonstrations in bad.npz: .*{message}"):
        DQFD.make(Noise(VECTOR, SHIFTED), demonstrations="bad.npz", use_action_masks=True)


def scaled(actions, space):
    arrays = played(Noise(VECTOR, space), len(actions)) | {"actions": actions}
    return as_buffer(arrays, VECTOR, space, False).actions[:, 0]


@pytest.mark.quick
def test_continuous_actions_are_scaled_as_replay_holds_them():
    assert scaled([0, 4500, 6000], spaces.Box(0, 6000, (1,))).tolist() == [[-1], [0.5], [1]]
    whole = spaces.Box(np.array([[0, 7]]), np.array([[4, 7]]), dtype=np.int32)
    assert scaled([[[1, 7]], [[4, 7]]], whole).tolist() == [[-0.5, 0], [1, 0]]
    # In float64, this bound lies outside the same number in float32.
    assert scaled([0.7, -0.7], spaces.Box(-0.7, 0.7, (1,))).tolist() == [[1], [-1]]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([[0, 1], [0, 1], [0, 5.001]], r"in row 2 of actions, 5.001 lies outside Box"),
        ([[0, 1], [0, -0.5]], r"in row 1 of actions, -0.5 lies outside Box"),
        ([[0, 1], [np.inf, 1]], "in row 1 of actions, inf is not finite"),
        ([1, 2], r"actions has the shape \(2,\), .* row 0 has the shape \(\), and not \(2,\)"),
        ([[0, 1], [0, 1], [0], [0, 1]], r"rows of actions differ in shape: row 2 has the shape \(1,\)"),
    ],
)
def test_bad_continuous_actions_are_refused_with_their_row(actions, message):
    with pytest.raises(UsageError, match=message):
        scaled(actions, TORQUE)
