"""RL Zoo's dialect, overrides, and the mistakes that a config can hold."""

from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import yaml
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from sb3_ext import UsageError
from sb3_ext.config.loading import checked_config, entries_of, load_config, parse_expressions, stored_config
from sb3_ext.config.options import as_arguments
from sb3_ext.config.registry import ALGORITHMS, OURS, find_algorithm
from sb3_ext.config.yaml_io import parse_document, read_document
from sb3_ext.resuming import identity
from sb3_ext.runs import check_config, list_configs
from sb3_ext.runs.environments import make_env, make_vec_env
from sb3_ext.runs.model_factory import completed, make_model
from tests.support import ROOT
from tests.support.algorithms import EVERY_CLASS, assert_identical, weights
from tests.support.runs import env_for, needed_by

ZOO_FILES = sorted(Path(find_spec("rl_zoo3").origin).parent.glob("hyperparams/*.yml"))
SHIPPED_FILES = sorted(ROOT.glob("zoo_configs/*.yml"))


def written(text):
    Path("mine.yml").write_text(text)
    return "mine.yml"


def model_of(config):
    return make_model(config, make_vec_env(config, config.settings.n_envs, 0))


def test_every_class_has_a_name_in_any_spelling():
    assert {algorithm.class_name for algorithm in OURS} == {str(subject) for subject in EVERY_CLASS}
    assert len({find_algorithm(name) for name in ("dual-clip-ppo", "dual_clip_ppo", "DualClipPPO")}) == 1
    assert find_algorithm("ppo_lstm") == find_algorithm("RecurrentPPO")


@pytest.mark.parametrize("package", ["stable_baselines3", "sb3_contrib"])
def test_every_algorithm_of_sb3_is_a_baseline(package):
    exported = [getattr(__import__(package), name) for name in __import__(package).__all__]
    classes = {cls for cls in exported if hasattr(cls, "learn")}
    assert classes == {algorithm.load_class() for algorithm in ALGORITHMS if algorithm.package == package}


@pytest.mark.parametrize("path", [path for path in ZOO_FILES if path.stem != "her"], ids=lambda path: path.stem)
def test_every_entry_of_rl_zoo_means_what_it_does_there(path):
    theirs, algorithm = yaml.safe_load(path.read_text()), find_algorithm(path.stem)
    scope = {"nn": torch.nn, "RMSpropTFLike": RMSpropTFLike, "HerReplayBuffer": HerReplayBuffer}
    entries = entries_of(algorithm, read_document(path))
    assert list(entries) == list(theirs)
    for env_id, entry in entries.items():
        parse_expressions(entry)
        config = checked_config(algorithm, env_id, entry)
        ours = config.settings.model_dump() | as_arguments(algorithm, config.options, entry)
        for name, value in theirs[env_id].items():
            if isinstance(value, str) and value.startswith("lin_"):
                assert [ours[name](1), ours[name](0.25)] == pytest.approx([float(value[4:]), float(value[4:]) / 4])
            elif name == "normalize":
                asked = {} if value is True else eval(value) if isinstance(value, str) else value
                assert ours[name] is None if value is False else asked.items() <= ours[name].items()
            elif name == "policy":
                assert ours[name] == ("MlpLstmPolicy" if (path.stem, env_id) == ("ppo_lstm", "default") else value)
            elif name == "env_wrapper":
                calls = value if isinstance(value, list) else [value]
                assert ours[name] == [{call: {}} if isinstance(call, str) else call for call in calls]
            else:
                is_python = isinstance(value, str) and name.endswith(("_kwargs", "_class"))
                expected = eval(value, scope) if is_python else tuple(value) if isinstance(value, list) else value
                assert ours[name] == expected, (env_id, name)


def test_the_entry_of_a_related_env_is_no_misspelling():
    path = written("MountainCarContinuousNoVel-v0: {}\nFrozenLake9x9-v1: {}\ndefault: {gamma: 0.5}")
    assert len(check_config(path, "ppo")) == 3
    for env in ("MountainCarContinuous-v0", "FrozenLake8x8-v1"):
        assert load_config("ppo", env, path).options == {"gamma": 0.5}


def test_the_zoos_obsolete_file_is_refused():
    with pytest.raises(UsageError, match=r"her.yml, line \d+: sac has no setting"):
        check_config(next(path for path in ZOO_FILES if path.stem == "her"), "sac")


@pytest.mark.parametrize("path", SHIPPED_FILES, ids=lambda path: path.stem)
def test_shipped_configs_are_right_and_listed(path):
    assert check_config(path, path.stem) == {env: [] for env in list_configs()[path.stem]}


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_a_complete_config_gives_the_classes_own_defaults(algorithm):
    config = load_config(algorithm.name, env_for(algorithm), written("default: {seed: 0}"), needed_by(algorithm))
    complete = completed(config, make_vec_env(config, 1, 0))
    again = stored_config(parse_document(complete.to_yaml(), "config.yml"))
    assert again == complete
    assert {"learning_rate", "policy", "n_envs", "seed"} <= {name for name, v in again.entry().items() if v is not None}
    bare = algorithm.load_class()(again.settings.policy, make_vec_env(config, 1, 0), seed=0, **needed_by(algorithm))
    assert identity.settings(model_of(again), 1) == identity.settings(bare, 1)
    assert_identical(weights(model_of(again)), weights(bare))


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
    config = load_config("huber-td3", "Pendulum-v1", written(text))
    model = model_of(config)
    assert str(make_env(config)).startswith("<Scaled<PassiveEnvChecker<Monitor<TimeLimit")
    assert identity.settings(model, 1)["VecEnv wrappers"] == ["VecFrameStack", "VecNormalize", "VecCheckNan"]
    assert (model.env.get_attr("g"), model.observation_space.shape) == ([3.0], (6,))
    assert (model.get_vec_normalize_env().gamma, model.get_vec_normalize_env().norm_reward) == (0.9, False)
    assert repr([config.settings.n_timesteps, model.buffer_size, model.huber_delta]) == "[1000000, 1000, None]"
    assert [model.learning_rate(0.5), model.critic_learning_rate(0.5)] == pytest.approx([1.5e-4, 0.006])
    assert isinstance(model.action_noise, OrnsteinUhlenbeckActionNoise)
    assert model.train_freq.unit.value == "episode"
    assert (type(model.actor.optimizer), type(model.actor.mu[1])) == (torch.optim.AdamW, torch.nn.Tanh)


def test_normalisation_takes_the_algorithms_default_discount_unless_it_has_its_own():
    for overrides, gamma in (({"gamma": 0.5}, 0.5), ({}, 0.99), ({"gamma": 0.5, "normalize.gamma": 0.7}, 0.7)):
        config = load_config("ppo", "CartPole-v1", None, {"normalize": True}, overrides)
        assert make_vec_env(config, 1, 0).gamma == gamma


@pytest.mark.parametrize(
    ("env", "gamma"), [("CartPole-v1", 0.1), ("PongNoFrameskip-v4", 0.2), ("tests.support.registered:Paying-v0", 0.3)]
)
def test_an_entry_is_found_by_id_then_as_atari_then_as_default(env, gamma):
    path = written("default: {gamma: 0.3}\natari: {gamma: 0.2}\nCartPole-v1: {gamma: 0.1}")
    assert load_config("ppo", env, path).options == {"gamma": gamma}


def test_settings_with_no_env_above_them_serve_any_env():
    assert load_config("ppo", "CartPole-v1", written("gamma: 0.5")).options == {"gamma": 0.5}


def test_overrides_add_up_and_reach_into_expressions():
    path = written("CartPole-v1:\n  normalize: true\n  policy_kwargs: dict(net_arch=[4], ortho_init=False)")
    texts = ["gamma=0.5", "policy_kwargs.net_arch=dict(pi=[3], vf=[])", "policy_kwargs.net_arch.vf=[2, 2]"]
    texts += ["normalize.norm_obs = no", "gamma=0.6", "env_kwargs.note=a=b", "target_kl=None"]
    config = load_config("ppo", "CartPole-v1", path, texts, {"policy_kwargs.activation_fn": torch.nn.ELU})
    assert (config.options["gamma"], config.options["target_kl"]) == (0.6, None)
    assert (config.settings.env_kwargs, config.settings.normalize.norm_obs) == ({"note": "a=b"}, False)
    assert as_arguments(config.algorithm, config.options, config.origin)["policy_kwargs"] == {
        "net_arch": {"pi": [3], "vf": [2, 2]},
        "ortho_init": False,
        "activation_fn": torch.nn.ELU,
    }


def test_an_override_that_no_file_could_hold_is_refused():
    with pytest.raises(UsageError, match="learning_rate must be a value that a config file can hold"):
        load_config("ppo", "CartPole-v1", None, {"learning_rate": lambda progress: progress})


@pytest.mark.parametrize(
    ("algo", "line", "message"),
    [
        ("ppo", "learning_rat: 0.1", "Did you mean 'learning_rate'?"),
        ("ppo", "n_timestep: 10", "Did you mean 'n_timesteps'?"),
        ("ppo", "dual_clip: 3", "ppo has no setting 'dual_clip'"),
        ("ppo", "seed: 2", "'seed' is given twice"),
        ("ppo", "gamma: 1.5", "gamma must be a number of at least 0 and at most 1; got 1.5"),
        ("crossq", "policy_delay: 0", "policy_delay must be"),
        ("ars", "n_top: 0", "n_top must be"),
        ("tqc", "top_quantiles_to_drop_per_net: -1", "at least 0"),
        ("rainbow", "stats_window_size: -1", "stats_window_size must be"),
        ("qrdqn", "gamma: 1.5", "gamma must be"),
        ("ppo", "gamma: 0,99", "got '0,99'"),
        ("ppo", "gamma: true", "got True"),
        ("ppo", "gamma: lin_0.9", "gamma must be a number"),
        ("ppo", "gamma:", "got None"),
        ("ppo", "n_steps: 1.5", "whole number"),
        ("ppo", "use_sde: perhaps", "use_sde cannot be 'perhaps'"),
        ("ppo", "learning_rate: cos_0.001", "lin_X (from X down to 0)"),
        ("ppo", "learning_rate: lin_-1", "learning_rate must be"),
        ("ppo", "learning_rate: .nan", "learning_rate must be"),
        ("ppo", "n_envs: 0", "n_envs cannot be 0"),
        ("ppo", "n_timesteps: true", "n_timesteps cannot be True"),
        ("ppo", "policy: MLPPolicy", "Did you mean 'MlpPolicy'?"),
        ("ppo", "policy_kwargs: dict(net_arc=[4])", "Did you mean 'net_arch'?"),
        ("ppo", "policy_kwargs: {net_arch: 64}", "net_arch cannot be 64"),
        ("ppo", "policy_kwargs: {net_arch: {pi: [4], v: [4]}}", "no part 'v'"),
        ("ppo", "policy_kwargs: {net_arch: {pi: [4], qf: [4]}}", "no part 'qf'"),
        ("ppo", "policy_kwargs: dict(activation_fn=nn.Relu)", "Did you mean 'ReLU'?"),
        ("ppo", "policy_kwargs: dict(net_arch=list(range(4)))", "never run"),
        ("ppo", "normalize: {norm_ob: true}", "Did you mean 'norm_obs'?"),
        ("ppo", "env_wrapper: gymnasium.wrappers.TimeLimt", "Did you mean 'TimeLimit'?"),
        ("ppo", "env_wrapper: {tests.support.registered.Scaled: {bye: 2}}", "Did you mean 'by'?"),
        ("ppo", "callback: builtins.dict", "not a subclass of SB3's BaseCallback"),
        ("ppo", "tensorboard_log: logs", "tensorboard: true"),
        ("dqn", "noise_std: 0.1", "give both or neither"),
        ("dual-clip-ppo", "dual_clip: 0.5", "dual_clip must be a number above 1"),
        ("value-clip-ppo", "clip_range_vf: 0.2", "clip_range_vf"),
        ("rainbow", "v_min: 50", "v_min"),
    ],
)
@pytest.mark.parametrize(
    "verb", ["train {} CartPole-v1 --config mine.yml", "check mine.yml --algo {}"], ids=["", "check"]
)
def test_a_mistake_in_a_file_gives_its_line_and_makes_nothing(command, tmp_path, verb, algo, line, message):
    written(f"CartPole-v1:\n  seed: 1\n  {line}\n")
    printed = command(verb.format(algo), status=2)
    assert printed.err.startswith("Error: mine.yml, line 3: ")
    assert message in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["mine.yml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CartPol-v1: {gamma: 0.5}", "line 1: There is no env 'CartPol-v1'. Did you mean 'CartPole-v1'?"),
        ("cartpole-v1: {gamma: 0.5}", "line 1: There is no env 'cartpole-v1'. Did you mean 'CartPole-v1'?"),
        ("defaults: {gamma: 0.5}", "Did you mean 'default'?"),
        ("CartPole-v1:\ngamma: 0.5", "line 2: 'gamma' stands among the env ids"),
        ("- gamma", "a config maps env ids to their settings"),
        ("sb3-ext: {format: 2}", "Upgrade sb3-ext"),
    ],
)
@pytest.mark.parametrize("verb", ["train ppo CartPole-v1 --config mine.yml", "check mine.yml --algo ppo"])
def test_a_file_that_would_be_passed_over_is_refused(command, verb, text, message):
    written(text)
    assert message in command(verb, status=2).err


def test_check_reports_each_wrong_entry_and_notes_what_is_not_installed(command):
    written("CartPole-v1: {gamma: 2}\nAcrobot-v1: {n_envs: -1}\nPendulum-v1: {}")
    assert [line.count(", line ") for line in command("check mine.yml --algo ppo", status=2).err.splitlines()] == [1, 1]
    written("Elsewhere-v0:\n  env_wrapper: absent_module.Wrapper")
    printed = command("check mine.yml --algo ppo")
    assert printed.out == "No mistakes in 1 entry: Elsewhere-v0\n"
    assert "not registered here" in printed.err
    assert "line 2: There is no module 'absent_module'" in printed.err
