"""A run's zip that is opened by itself says what it leaves behind."""

import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import Agent, DualClipPPO
from tests.support.runs import train

WARNING = r"trained with normalisation.*Agent\.load"


def trained(normalize):
    return train("CartPole-v1", timesteps=64, normalize=normalize, eval_freq=0) / "model.zip"


def test_a_zip_that_drops_its_runs_statistics_warns():
    path = trained(True)
    with pytest.warns(UserWarning, match=WARNING) as caught:
        model = DualClipPPO.load(path)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=WARNING):
        model.set_parameters(path)
    (fresh := VecNormalize(make_vec_env("CartPole-v1"))).reset()
    with pytest.warns(UserWarning, match=WARNING):
        DualClipPPO.load(path, fresh)
    DualClipPPO.load(path, Agent.load(path.parent).make_vec_env())


def test_statistics_of_rewards_matter_only_for_training_further():
    DualClipPPO.load(path := trained({"norm_obs": False}))
    with pytest.warns(UserWarning, match=WARNING):
        DualClipPPO.load(path, make_vec_env("CartPole-v1"))
