"""Loading RL Zoo's dialect, choosing an env's entry, and applying overrides."""

from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import yaml
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from sb3_ext import UsageError
from sb3_ext.config.loading import checked_config, entries_of, load_config, parse_expressions
from sb3_ext.config.options import as_arguments
from sb3_ext.config.registry import find_algorithm
from sb3_ext.config.yaml_io import read_document
from sb3_ext.runs import check_config
from tests.support.runs import write_config

ZOO_FILES = sorted(Path(find_spec("rl_zoo3").origin).parent.glob("hyperparams/*.yml"))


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
    path = write_config("MountainCarContinuousNoVel-v0: {}\nFrozenLake9x9-v1: {}\ndefault: {gamma: 0.5}")
    assert len(check_config(path, "ppo")) == 3
    for env in ("MountainCarContinuous-v0", "FrozenLake8x8-v1"):
        assert load_config("ppo", env, path).options == {"gamma": 0.5}


def test_the_zoos_obsolete_file_is_refused():
    with pytest.raises(UsageError, match=r"her.yml, line \d+: sac has no setting"):
        check_config(next(path for path in ZOO_FILES if path.stem == "her"), "sac")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("env", "gamma"), [("CartPole-v1", 0.1), ("PongNoFrameskip-v4", 0.2), ("tests.support.registered:Paying-v0", 0.3)]
)
def test_an_entry_is_found_by_id_then_as_atari_then_as_default(env, gamma):
    path = write_config("default: {gamma: 0.3}\natari: {gamma: 0.2}\nCartPole-v1: {gamma: 0.1}")
    assert load_config("ppo", env, path).options == {"gamma": gamma}


@pytest.mark.quick
def test_settings_with_no_env_above_them_apply_to_any_env():
    assert load_config("ppo", "CartPole-v1", write_config("gamma: 0.5")).options == {"gamma": 0.5}


@pytest.mark.quick
def test_overrides_add_up_and_reach_into_expressions():
    path = write_config("CartPole-v1:\n  normalize: true\n  policy_kwargs: dict(net_arch=[4], ortho_init=False)")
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


@pytest.mark.quick
def test_an_override_that_no_file_could_hold_is_refused():
    with pytest.raises(UsageError, match="learning_rate must be a value that a config file can hold"):
        load_config("ppo", "CartPole-v1", None, {"learning_rate": lambda progress: progress})
