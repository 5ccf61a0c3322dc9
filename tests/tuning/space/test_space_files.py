"""Space files and the shipped spaces."""

import json
import subprocess
import sys

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution, json_to_distribution

from sb3_ext import UsageError
from sb3_ext._options import later_defaults
from sb3_ext.config.loading import load_config
from sb3_ext.config.options import options_for
from sb3_ext.config.registry import OURS, find_algorithm
from sb3_ext.config.yaml_io import Document, to_yaml
from sb3_ext.tuning import search_space
from sb3_ext.tuning.space.choices import decode_choice, encode_choice
from sb3_ext.tuning.space.configs import check_space
from sb3_ext.tuning.space.space_files import load_space, parse_space
from tests.support import ROOT
from tests.support.studies import space_from

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('[]{}",: a1é', max_size=6)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner))


@pytest.mark.parametrize("algorithm", [each for each in OURS if each.name != "rainbow"], ids=lambda each: each.name)
def test_the_spaces_cover_our_own_options(algorithm):
    stock = {name for each in ("ppo", "a2c", "td3", "sac", "dqn") for name in options_for(find_algorithm(each))}
    left = options_for(algorithm).keys() - stock - search_space(algorithm.name).keys()
    later = later_defaults(options_for(algorithm))  # The spaces stay as released, so that old studies go on.
    details = {"prioritized_replay_alpha", "prioritized_replay_beta0", "prioritized_replay_eps"}
    assert left <= {"backend", "v_min", "v_max", "use_action_masks", "demonstrations", *details, *later}


def test_space_prints_what_optuna_reads_and_imports_no_torch():
    program = (
        "import sys, runpy, atexit; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr));"
        "runpy.run_module('sb3_ext')"
    )
    words = ["space", "DualClipPPO", "--set", "learning_rate=0.001", "--set", "policy_kwargs={}"]
    printed = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, check=True)
    assert printed.stderr == "False\n"
    read = {name: json_to_distribution(json.dumps(each)) for name, each in json.loads(printed.stdout).items()}
    whole = search_space("dual-clip-ppo")
    assert read == {name: whole[name] for name in whole if not name.startswith(("learning_rate", "policy_kwargs"))}


def test_the_printed_space_serves_as_a_space_file(command):
    assert space_from(command("space dual-clip-ppo").out).distributions == search_space("dual-clip-ppo")


@pytest.mark.quick
def test_a_file_replaces_the_shipped_space_unless_it_extends_it():
    assert list(space_from("gamma: [0.9, 0.99]").distributions) == ["gamma"]
    shipped, changed = search_space("dual-clip-ppo"), search_space("ppo", space=ROOT / "examples/space.yml")
    assert shipped.keys() - changed.keys() == {"max_grad_norm", "policy_kwargs.activation_fn"}
    assert changed["n_epochs"] == IntDistribution(2, 12, step=2)
    assert changed["policy_kwargs.net_arch"].choices == ("[32]", "[64, 64]", '{"pi": [32], "vf": [128, 128]}')
    assert changed["dual_clip"] == shipped["dual_clip"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: {low: 1e-5, high: '3e-4', log: yes}", FloatDistribution(1e-5, 3e-4, log=True)),
        ("a: {low: 1e4, high: 1e6, type: int}", IntDistribution(10_000, 1_000_000)),
        ("a: {low: 0, high: 1, step: 0.25}", FloatDistribution(0, 1, step=0.25)),
        ("a: {choices: [None, off, 'on']}", CategoricalDistribution([None, False, "on"])),
        ("a:\n  b:\n    - [64]\n    - '[64]'", CategoricalDistribution(["[64]", '"[64]"'])),
    ],
)
def test_ways_to_write_a_parameter(text, expected):
    assert list(space_from(text).distributions.values()) == [expected]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format: 2", "has search space format 2. Upgrade sb3-ext"),
        ("gamma: 0.9", "gamma must be a list of choices, or a range"),
        ("gamma: []", "gamma has no choices"),
        ("n_epochs: [1, true]", "has the choice True twice"),
        ("gamma: {low: 0.9, hihg: 1.0}", "Did you mean 'high'?"),
        ("gamma: {low: 0.9}", "gamma needs `high`, which is a finite number"),
        ("gamma: {low: 0.9, high: .inf}", "gamma needs `high` to be a finite number; got inf"),
        ("gamma:\n  low: true\n  high: 1.0", "gamma needs `low` to be a finite number; got True"),
        ("gamma: {low: 0.9, high: 0.5}", "gamma is not a range"),
        ("ent_coef: {low: 0.0, high: 0.5, log: true}", "ent_coef is not a range"),
        ("n_epochs: {low: 1, high: 10, step: 4}", "cannot go from 1 to 10 in steps of 4"),
        ("extends: shipped", "There is no algorithm 'shipped'"),
        ("without: [gama]\nextends: ppo", "Did you mean 'gamma'?"),
        ("without: [gamma]", "without needs `extends`"),
        ("policy_kwargs.net_arch: [[8]]\npolicy_kwargs: [{}]", "policy_kwargs is tuned as a whole"),
        ("gamma: {name: Normal, attributes: {}}", "cannot be read as Optuna's JSON of a 'Normal'"),
        ("gama: [0.9]", "has no setting 'gama'. Did you mean 'gamma'?"),
        ("gamma: {low: 0.9, high: 1.5}", "gamma must be a number of at least 0 and at most 1; got 1.5"),
        ("gamma: {low: 0, high: 1}", "Write its range as 0.0 to 1.0"),
        ("n_epochs: {low: 1.0, high: 10.0}", "n_epochs must be a whole number"),
        ("policy_kwargs.net_arch: [64, 128]", "net_arch cannot be 64"),
        ("policy_kwargs.activation_fn: [nn.Tanh, nn.Relu]", "has no class 'Relu'"),
        ("n_timesteps: [10, 20]", "n_timesteps cannot be tuned"),
        ("gamma.schedule: [linear]", "needs gamma in the space too"),
        ("clip_range.schedule: [cosine]\nclip_range: [0.2]", "are constant, linear and linear_to_tenth"),
    ],
)
def test_a_bad_space_is_refused_with_its_line(text, message):
    with pytest.raises(UsageError, match=r"^space\.yml, line 2: ") as refusal:
        check_space(load_config("dual-clip-ppo", "CartPole-v1"), space_from(f"vf_coef: [0.5]\n{text}"))
    assert message in str(refusal.value)


@pytest.mark.quick
def test_pins_that_leave_nothing_or_would_be_overwritten_are_refused():
    with pytest.raises(UsageError, match="nothing to tune"):
        space_from("gamma: [0.9]").without_pinned(["gamma = 0.5"])
    with pytest.raises(UsageError, match="tuned as a whole"):
        space_from("policy_kwargs: [{ortho_init: false}]").without_pinned({"policy_kwargs.net_arch": [8]})
    with pytest.raises(UsageError, match="pinned in a space file"):
        load_space("ppo").without_pinned(["learning_rate.schedule=linear"])


def test_a_setting_tuned_as_a_whole_takes_the_place_of_its_inherited_parts():
    names = space_from("extends: ppo\npolicy_kwargs: [{net_arch: [8]}]\nlearning_rate: [0.1]").distributions
    assert [name for name in names if name.startswith("policy_kwargs")] == ["policy_kwargs"]
    assert "learning_rate.schedule" in names


@given(VALUES)
def test_an_encoded_choice_decodes_to_its_value(value):
    assert not isinstance(label := encode_choice(value), list | dict)
    assert to_yaml(decode_choice(label)) == to_yaml(value)


WORDS = st.sampled_from(["low", "high", "step", "log", "type", "choices", "name", "attributes", "format", "without"])
RANGES = st.fixed_dictionaries({"low": SCALARS, "high": SCALARS}, optional={"step": SCALARS, "log": st.booleans()})


@given(st.dictionaries(WORDS | st.just("gamma"), VALUES | RANGES | st.dictionaries(WORDS, VALUES), max_size=2) | VALUES)
def test_any_document_is_a_space_or_a_clear_refusal(data):
    try:
        space = parse_space(Document(data, "space.yml"))
    except UsageError as error:
        assert str(error).startswith("space.yml: ")  # noqa: PT017
    else:
        optuna.create_study().ask(space.distributions)
