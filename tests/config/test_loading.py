"""Loading RL Zoo's dialect, choosing an env's entry, and applying overrides."""

from collections import OrderedDict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from sb3_ext import UsageError
from sb3_ext.config.loading import checked_config, entries_of, load_config
from sb3_ext.config.options import as_arguments
from sb3_ext.config.overrides import parse_values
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
        parse_values(entry)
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


@pytest.mark.parametrize(
    "path", [path for path in ZOO_FILES if path.stem in ("ppo", "tqc")], ids=lambda path: path.stem
)
def test_the_config_that_rl_zoo_saves_with_a_run_means_what_its_entry_does(path):
    for env_id, entry in list(yaml.safe_load(path.read_text()).items())[:12]:
        saved = load_config(path.stem, "Pendulum-v1", write_config(yaml.dump(OrderedDict(sorted(entry.items())))))
        assert saved == load_config(path.stem, "Pendulum-v1", write_config(yaml.safe_dump(entry))), env_id


@pytest.mark.quick
def test_a_saved_config_keeps_its_lines_and_its_classes_as_names():
    entry = OrderedDict(gamma=0.5, policy_kwargs={"activation_fn": torch.nn.ELU, "net_arch": (4, 4)})
    config = load_config("ppo", "CartPole-v1", write_config(yaml.dump(entry)))
    assert config.options["policy_kwargs"] == {"activation_fn": "torch.nn.modules.activation.ELU", "net_arch": [4, 4]}
    with pytest.raises(UsageError, match="line 2: gamma must be"):
        load_config("ppo", "CartPole-v1", write_config(yaml.dump(entry | {"gamma": 2})))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("policy_kwargs: dict(net_arch=[dict(pi=[8], vf=[4])])", []),
        ("policy_kwargs: {net_arch: [{pi: [8], vf: [4]}]}", []),
        ("policy_kwargs:\n  net_arch: dict(pi=[8], vf=[4])", []),
        ("policy_kwargs:\n  net_arch: '[dict(pi=[8], vf=[4])]'", []),
        ("policy_kwargs:\n  net_arch:\n  - dict(pi=[8], vf=[4])", []),
        ("default:", ["policy_kwargs.net_arch=[dict(pi=[8], vf=[4])]"]),
        ("default:", ["policy_kwargs={'net_arch': [dict(pi=[8], vf=[4])]}"]),
    ],
)
def test_net_arch_as_people_write_it(text, overrides):
    config = load_config("dual-clip-ppo", "CartPole-v1", write_config(text), overrides)
    assert config.options == {"policy_kwargs": {"net_arch": {"pi": [8], "vf": [4]}}}


@pytest.mark.quick
def test_numpy_values_are_stored_as_plain_ones():
    given = {"gamma": np.float32(0.5), "ent_coef": np.longdouble(0.25), "n_envs": np.uint8(2), "use_sde": np.False_}
    given |= {"policy_kwargs": {np.str_("net_arch"): np.array([4, 4])}, "env_kwargs.g": np.float32(2.0)}
    plain = {"gamma": 0.5, "ent_coef": 0.25, "n_envs": 2, "use_sde": False}
    plain |= {"policy_kwargs": {"net_arch": [4, 4]}, "env_kwargs.g": 2.0}
    assert len({load_config("ppo", "Pendulum-v1", None, each).to_yaml() for each in (given, plain)}) == 1


@pytest.mark.parametrize("digits", [400, 5000])
@pytest.mark.parametrize(
    "line",
    ["gamma: {}", "n_timesteps: -{}", "n_timesteps: '{}'", "verbose: '{}'", "seed: 0x{}", "env_kwargs: dict(a={})"],
)
def test_a_huge_number_is_refused_in_a_short_message(line, digits):
    line = line.format("9" * digits)
    for arguments in ([write_config(line)], [None, [line.replace(": ", "=")]], [None, {"gamma": 10**digits}]):
        with pytest.raises(UsageError, match="cannot be") as refusal:
            load_config("ppo", "CartPole-v1", *arguments)
        assert len(str(refusal.value)) < 300
