"""Spaces that a class cannot train on are refused by its constructor."""

import pytest
from gymnasium import spaces

from tests.support.algorithms import DISCRETE_SAC, HUBER_TD3, PRESETS, SUBJECTS, without
from tests.support.envs import TORQUE, VECTOR

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("subject", "space"), [(DISCRETE_SAC, TORQUE), (HUBER_TD3, spaces.Discrete(2))], ids=str)
def test_an_unsupported_action_space_is_refused(subject, space):
    with pytest.raises(AssertionError, match="only supports"):
        subject.make(subject.env(action_space=space))


@pytest.mark.parametrize("subject", without(SUBJECTS, *PRESETS), ids=str)
@pytest.mark.parametrize("space", [spaces.Tuple([VECTOR, VECTOR]), spaces.MultiDiscrete([[2, 2], [2, 2]])], ids=str)
def test_an_unsupported_observation_space_is_refused(subject, space):
    with pytest.raises(NotImplementedError, match="supported"):
        subject.make(subject.env(space))
