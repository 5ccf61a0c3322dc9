"""A live model's env is read back, so that whoever pulls it gets the same env."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import wrappers
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

import sb3_ext
from sb3_ext import UsageError, hub
from tests.support.hub import REPO, SHORT, actions_in, actions_of, episode_in, push, short_envs, small_model

pytestmark = pytest.mark.usefixtures("server", "_no_curves")


def _rescaled(env):
    env = wrappers.RescaleAction(env, np.array([0.0]), np.array([1.0]))
    return wrappers.FlattenObservation(wrappers.FrameStackObservation(wrappers.TimeAwareObservation(env), 2))


def _pong(**options):
    return short_envs("ALE/Pong-v5", **options)


SMALL_CNN = {"policy": "CnnPolicy", "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}}}
LIVE = {
    "made by the model": lambda: ("CartPole-v1", {}),
    "arguments": lambda: (short_envs(env_kwargs={"g": 3.0}, n_envs=2), {}),
    "wrappers": lambda: (short_envs(wrapper_class=_rescaled), {}),
    "stacked": lambda: (VecFrameStack(VecNormalize(short_envs(), clip_obs=0.5), 3), {}),
    "stacked first": lambda: (VecNormalize(VecFrameStack(short_envs(), 3)), {}),
    "discrete observations": lambda: (short_envs("FrozenLake-v1", env_kwargs={"map_name": "8x8"}), {}),
    "transposed first": lambda: (
        VecFrameStack(
            VecTransposeImage(_pong(wrapper_class=wrappers.ResizeObservation, wrapper_kwargs={"shape": (36, 40)})), 2
        ),
        SMALL_CNN,
    ),
    "older net_arch": lambda: (short_envs(), {"cls": sb3.PPO, "policy_kwargs": {"net_arch": [{"pi": [4], "vf": []}]}}),
    "gSDE": lambda: (short_envs(), {"use_sde": True, "policy_kwargs": {"activation_fn": torch.nn.ELU}}),
    "Atari": lambda: (
        VecFrameStack(make_atari_env("PongNoFrameskip-v4", env_kwargs={"max_episode_steps": 80}), 2),
        SMALL_CNN,
    ),
}


@pytest.mark.filterwarnings("ignore:.*precision lowered", "ignore:As shared layers")
@pytest.mark.parametrize("case", LIVE)
def test_a_live_env_is_made_again_with_no_trust(case):
    import ale_py  # noqa: F401

    env, options = LIVE[case]()
    push(model := small_model(env, **options), deterministic=False)
    pulled, env = hub.pull(REPO, out="pulled"), model.get_env()
    if case == "Atari":  # In mid-game, its reset would only go on to the next life.
        env = VecTransposeImage(LIVE[case]()[0])
    actions, observations = episode_in(model, env)
    assert episode_in(pulled.model, pulled.make_vec_env()) == (actions, observations)
    assert actions_of(pulled) == actions
    assert (
        list(pulled.evaluate(2, deterministic=False).returns)
        == json.loads(Path("pulled/results.json").read_text())["returns"]
    )


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_an_env_in_another_process_is_described_by_its_spec():
    env = make_vec_env(
        "Pendulum-v1",
        1,
        0,
        env_kwargs=SHORT | {"g": 3.0},
        wrapper_class=wrappers.TimeAwareObservation,
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs={"start_method": "fork"},
    )
    try:
        push(model := small_model(env))
        assert actions_of(hub.pull(REPO)) == actions_in(model, env)
        assert hub.pull(REPO).evaluate(1).lengths == (8,)
    finally:
        env.close()


def test_dict_observations_and_offset_actions_come_back():
    push(model := small_model(make_vec_env("Mixed-v0", seed=0), policy="MultiInputPolicy"))
    assert actions_of(hub.pull(REPO, trust_remote_code=True)) == actions_in(model, model.get_env())


@pytest.mark.quick
def test_a_loaded_model_is_given_its_env(caplog):
    small_model(env := VecNormalize(short_envs())).save("model")
    model = sb3_ext.DualClipPPO.load("model")
    with pytest.raises(UsageError, match="This model has no env"):
        push(model)
    push(model, env=env)
    env.training = False
    assert actions_of(hub.pull(REPO)) == actions_in(model, env)
    assert "was trained with VecNormalize" not in caplog.text
    push(model, env="Pendulum-v1", episodes=1)
    assert "was trained with VecNormalize" in caplog.text
    push(hub.pull(REPO).model, env="Pendulum-v1", episodes=1)
    assert "goes up without normalisation" in caplog.text


def test_another_vec_env_does_not_cost_a_model_its_statistics():
    model = small_model(env := VecNormalize(short_envs()))
    for other in (short_envs(), VecNormalize(short_envs())):
        with pytest.raises(UsageError, match="does not normalise observations as the model's own"):
            push(model, env=other)
    push(model, env=gym.make("Pendulum-v1", **SHORT))
    assert actions_of(hub.pull(REPO)) == actions_in(model, env)
