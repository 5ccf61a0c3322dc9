import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.features import bonus_sums
from sb3_ext.functional import novelty

pytestmark = pytest.mark.quick


def test_many_envs_get_the_same_bits_as_a_few():
    bonuses, values = np.random.rand(9, 20).astype(np.float32), np.random.rand(10, 20).astype(np.float32)
    earlier = np.random.rand(20)
    expected = novelty.discounted_sums(bonuses, earlier, 0.9)
    np.testing.assert_array_equal(bonus_sums.discounted_sums(bonuses, earlier, 0.9, None), expected)
    expected = novelty.non_episodic_advantages(bonuses, values, 0.9, 0.8)
    np.testing.assert_array_equal(bonus_sums.advantages(bonuses, values, 0.9, 0.8, None), expected)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5))
def test_reset_steps_count_as_if_they_were_not_there(lengths):
    is_reset = np.concatenate([[False] * length + [True] for length in lengths])[:, None]
    real = ~is_reset[:, 0]
    bonuses, values = np.random.rand(len(real), 1), np.random.rand(len(real) + 1, 1)
    bonuses[is_reset] = values[:-1][is_reset] = np.nan
    sums = bonus_sums.discounted_sums(bonuses, np.ones(1), 0.9, is_reset)
    np.testing.assert_allclose(sums[real], novelty.discounted_sums(bonuses[real], np.ones(1), 0.9))
    expected = novelty.non_episodic_advantages(bonuses[real], values[[*real, True]], 0.9, 0.8)
    np.testing.assert_allclose(bonus_sums.advantages(bonuses, values, 0.9, 0.8, is_reset)[real], expected)
