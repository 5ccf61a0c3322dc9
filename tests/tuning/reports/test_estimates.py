"""The IQM, the probability of improvement, and their bootstrap intervals."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sb3_ext.tuning.reports.estimates import estimate, improvement, iqm
from tests.support.studies import arrays

INF = math.inf


@pytest.mark.quick
def test_worked_values():
    assert iqm(arrays([100, 1, 2, 3], [4, 5, 7, -50])) == (2 + 3 + 4 + 5) / 4
    assert iqm(arrays([1, 2, 9])) == 4
    assert improvement(arrays([1, 2, 3], [2, 0])) == (1 + 1.5 + 2) / 6
    assert improvement(arrays([1, 2, 3], [2, 0], [-INF], [-INF, 5])) == (0.75 + 0.25) / 2
    # All three draws are the lowest run once in 27 times, which is more than 2.5%. All four are once in 256.
    assert estimate(iqm, arrays([1, 2, 9])) == (4, (1, 9))
    assert estimate(iqm, arrays([0, 0], [1, 1])) == (0.5, (0.5, 0.5))  # Unstratified, it would reach 0 and 1.
    assert estimate(iqm, arrays([3])) == (3, None)


def test_intervals_are_scipys():
    strata = list(np.random.default_rng(1).normal(size=(2, 12)))
    for statistic in (iqm, improvement):
        theirs = stats.bootstrap(
            strata, lambda *each, axis, f=statistic: f(each), method="percentile", random_state=np.random.default_rng(2)
        )
        assert estimate(statistic, strata).interval == pytest.approx(theirs.confidence_interval, abs=0.03)


SCORES = st.lists(st.integers(-5, 5).map(float) | st.just(-INF), min_size=2, max_size=9)


@settings(max_examples=15)
@given(SCORES, SCORES)
def test_order_is_irrelevant_and_diverging_never_helps(ours, theirs):
    found = estimate(iqm, arrays(ours))
    assert found == estimate(iqm, arrays(ours[::-1]))
    assert min(ours) <= found.interval[0] <= found.value <= found.interval[1] <= max(ours)
    chance = improvement(arrays(ours, theirs))
    assert chance == pytest.approx(np.mean([(x > y) + (x == y) / 2 for x in ours for y in theirs]))
    assert iqm(arrays([-INF, *ours[1:]])) <= found.value
    assert improvement(arrays([-INF, *ours[1:]], theirs)) <= chance
