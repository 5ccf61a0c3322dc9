"""The memory that a replay buffer takes."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext import ExtReplayBuffer
from tests.support.algorithms import DOUBLE_DQN, RAINBOW
from tests.support.envs import IMAGE, VECTOR


@pytest.mark.quick
@pytest.mark.parametrize("subject", [DOUBLE_DQN, RAINBOW], ids=str)
def test_a_buffer_too_big_for_the_machine_is_refused(subject):
    with pytest.raises(MemoryError, match=r"buffer_size=1000000000000 needs 2,6\d\d,000\.0 GB when full"):
        subject.make(subject.env(IMAGE), policy="CnnPolicy", buffer_size=10**12)


def test_a_million_transitions_take_little_more_than_in_sb3():
    def size(buffer):
        arrays = [*vars(buffer).values(), getattr(getattr(buffer, "_priorities", None), "_tree", None)]
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    layout = 10**6, spaces.Box(-1, 1, (4,)), spaces.Discrete(2)
    assert size(ExtReplayBuffer(*layout, prioritized=True, n_steps=3)) < 1.2 * size(ReplayBuffer(*layout))
    assert ExtReplayBuffer(9, spaces.Dict(a=IMAGE, b=VECTOR), VECTOR).observations["a"].dtype == np.uint8
