"""How RND's networks flatten and whiten observations."""

import numpy as np
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.utils import obs_as_tensor

from sb3_ext.policies.curiosity import RNDNetworks
from tests.support.envs import VECTOR


@given(
    st.lists(arrays(np.float32, st.tuples(st.integers(1, 5), st.just(3)), elements=st.integers(-99, 99)), min_size=1)
)
def test_whitening_uses_every_row_met_so_far(batches):
    curiosity, everything = RNDNetworks(spaces.Box(-99, 99, (3,)), None), np.concatenate(batches).astype(np.float64)
    for batch in batches:
        curiosity.update_statistics(batch)
    probes = np.float32([[0.5, -700, 30.5]])
    expected = ((probes - everything.mean(axis=0)) / np.sqrt(everything.var(axis=0) + 1e-8)).clip(-5, 5)
    np.testing.assert_allclose(curiosity.whiten(probes), expected, atol=1e-4)


def test_observations_are_flattened_as_sb3_does():
    others = {"b": VECTOR, "c": spaces.MultiDiscrete([2, 3]), "d": spaces.MultiBinary(2)}
    space, shifted = (spaces.Dict({"a": spaces.Discrete(3, start=start), **others}, seed=0) for start in (0, 2))
    batch = {key: np.array([part.sample() for _ in range(5)]) for key, part in space.items()}
    expected = torch.cat([*preprocess_obs(obs_as_tensor(batch, "cpu"), space).values()], dim=1)
    assert np.array_equal(RNDNetworks(shifted, None).flatten({**batch, "a": batch["a"] + 2}), expected)


def test_the_float64_statistics_stay_on_the_cpu():
    state = RNDNetworks(VECTOR, 4).place_on(torch.device("meta")).state_dict()
    assert {name for name, tensor in state.items() if not tensor.is_meta} == {"count", "mean", "variance"}
