"""Spaces as JSON."""

import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.runs.bundles.manifest import parse_manifest, to_json
from sb3_ext.runs.bundles.spaces import describe_space


@st.composite
def _boxes(draw):
    dtype, shape = (
        draw(st.sampled_from(["float32", "float64", "uint8", "int64"])),
        draw(st.sampled_from([(), (3,), (2, 2)])),
    )
    numbers = st.floats(width=32, allow_nan=False) if dtype.startswith("float") else st.integers(0, 255)
    pairs = st.lists(numbers, min_size=2, max_size=2, unique=True).map(sorted)
    size = int(np.prod(shape))
    low, high = np.array(draw(st.lists(pairs, min_size=size, max_size=size)), dtype).T
    return gym.spaces.Box(low.reshape(shape), high.reshape(shape), shape, dtype)


_PARTS = st.one_of(
    _boxes(),
    st.builds(gym.spaces.Discrete, st.integers(1, 9), start=st.integers(-9, 9)),
    st.builds(gym.spaces.MultiDiscrete, st.lists(st.integers(1, 9), min_size=1, max_size=3)),
    st.builds(gym.spaces.MultiBinary, st.integers(1, 4) | st.just([2, 3])),
)


@given(
    _PARTS
    | st.dictionaries(st.text(), _PARTS, min_size=1, max_size=3).map(lambda parts: gym.spaces.Dict(list(parts.items())))
)
def test_a_space_survives_strict_json(space):
    described = describe_space(space)
    fields = {"format": 1, "algorithm": "ppo", "env": "E", "config": {}, "observation_space": described}
    fields |= {"action_space": described, "files": {"model.safetensors": {"size": 0, "sha256": "0" * 64}}}
    json.loads(to_json(fields), parse_constant=pytest.fail)
    rebuilt = parse_manifest(to_json(fields), "It").observation_space.build()
    assert rebuilt == space
    assert json.dumps(describe_space(rebuilt)) == json.dumps(described)
