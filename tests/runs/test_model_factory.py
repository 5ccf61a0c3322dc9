"""A config's settings reach the envs and the model that are built from it."""

import pytest
import torch
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from sb3_ext.config.loading import load_config, stored_config
from sb3_ext.config.registry import ALGORITHMS
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.resuming import identity
from sb3_ext.runs.environments import make_env, make_vec_env
from sb3_ext.runs.model_factory import make_model, with_defaults
from tests.support.algorithms import assert_identical, weights
from tests.support.runs import env_for, needed_by, write_config


def model_of(config):
    return make_model(config, make_vec_env(config, config.settings.n_envs, 0))


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_a_complete_config_gives_the_classes_own_defaults(algorithm):
    config = load_config(algorithm.name, env_for(algorithm), write_config("default: {seed: 0}"), needed_by(algorithm))
    complete = with_defaults(config, make_vec_env(config, 1, 0))
    again = stored_config(parse_document(complete.to_yaml(), "config.yml"))
    assert again == complete
    assert {"learning_rate", "policy", "n_envs", "seed"} <= {name for name, v in again.entry().items() if v is not None}
    bare = algorithm.load_class()(again.settings.policy, make_vec_env(config, 1, 0), seed=0, **needed_by(algorithm))
    assert identity.settings(model_of(again), 1) == identity.settings(bare, 1)
    assert_identical(weights(model_of(again)), weights(bare))


@pytest.mark.quick
def test_the_whole_dialect_reaches_the_env_and_the_model():
    text = """
    base: &base
      learning_rate: lin_3e-4
      train_freq: [1, "episode"]
    Pendulum-v1:
      <<: *base
      n_timesteps: 1e6
      buffer_size: 1e3
      gamma: 0.9
      critic_learning_rate: lin_0.01_0.002
      huber_delta: None
      env_kwargs: dict(g=3.0)
      monitor_kwargs: dict(reset_keywords=())
      env_wrapper:
        - gymnasium.wrappers.PassiveEnvChecker
        - tests.support.registered.Scaled: {by: 2}
      vec_env_wrapper: stable_baselines3.common.vec_env.VecCheckNan
      normalize: "{'norm_reward': False}"
      frame_stack: 2
      noise_type: ornstein-uhlenbeck
      noise_std: .3
      policy: stable_baselines3.td3.MlpPolicy
      policy_kwargs: {net_arch: [8], activation_fn: nn.Tanh, optimizer_class: torch.optim.AdamW}
    """
    config = load_config("huber-td3", "Pendulum-v1", write_config(text))
    model = model_of(config)
    assert str(make_env(config)).startswith("<Scaled<PassiveEnvChecker<Monitor<TimeLimit")
    assert identity.settings(model, 1)["VecEnv wrappers"] == ["VecNormalize", "VecFrameStack", "VecCheckNan"]
    assert (model.env.get_attr("g"), model.observation_space.shape) == ([3.0], (6,))
    assert (model.get_vec_normalize_env().gamma, model.get_vec_normalize_env().norm_reward) == (0.9, False)
    assert repr([config.settings.n_timesteps, model.buffer_size, model.huber_delta]) == "[1000000, 1000, None]"
    assert [model.learning_rate(0.5), model.critic_learning_rate(0.5)] == pytest.approx([1.5e-4, 0.006])
    assert isinstance(model.action_noise, OrnsteinUhlenbeckActionNoise)
    assert model.train_freq.unit.value == "episode"
    assert (type(model.actor.optimizer), type(model.actor.mu[1])) == (torch.optim.AdamW, torch.nn.Tanh)


@pytest.mark.quick
def test_normalisation_takes_the_algorithms_default_discount_unless_it_has_its_own():
    for overrides, gamma in (({"gamma": 0.5}, 0.5), ({}, 0.99), ({"gamma": 0.5, "normalize.gamma": 0.7}, 0.7)):
        config = load_config("ppo", "CartPole-v1", None, {"normalize": True}, overrides)
        assert make_vec_env(config, 1, 0).gamma == gamma
