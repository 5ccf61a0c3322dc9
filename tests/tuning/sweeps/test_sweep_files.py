"""Reading sweep files."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext import UsageError
from sb3_ext.tuning.space.space_files import load_space
from sb3_ext.tuning.sweeps.sweep_files import read_sweep
from tests.support import ROOT
from tests.support.studies import BASE_SWEEP, write_sweep


@pytest.mark.quick
def test_options_win_over_variants_and_those_over_set():
    variants = {"a": None, "b": {"gamma": 0.2, "vf_coef": 0.2}}
    path = write_sweep(set={"gamma": 0.1, "vf_coef": 0.1}, variants=variants, options={"vf_coef": [0.3]}, timesteps=1e3)
    assert [
        (cell.variant, cell.config.options["gamma"], cell.config.options["vf_coef"], cell.config.settings.n_timesteps)
        for cell in read_sweep(path).cells
    ] == [("a,vf_coef=0.3", 0.1, 0.3, 1000), ("b,vf_coef=0.3", 0.2, 0.3, 1000)]


def test_an_option_wins_over_a_variant_that_sets_what_holds_it():
    variants = {"a": {"env_kwargs": {"reward": 2, "noise": 2}}}
    path = write_sweep(set={"env_kwargs.reward": 1}, variants=variants, options={"env_kwargs.reward": [3]})
    assert read_sweep(path).cells[0].config.settings.env_kwargs == {"reward": 3, "noise": 2}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "has sweep format 2. Upgrade sb3-ext"),
        ({"seed": 3}, "Did you mean 'seeds'?"),
        ({"envs": []}, "A sweep needs `envs`"),
        ({"envs": ["CartPol-v1"]}, "line 3: There is no env 'CartPol-v1'"),
        ({"algorithms": ["a2c", "A2C"]}, "a2c is given twice"),
        ({"algorithms": ["a2c", "dqn"]}, "dqn cannot train on"),
        ({"seeds": [1, 1.5]}, "line 5: A sweep needs `seeds` to be a count from 1 to 10,000, or a list of whole"),
        ({"seeds": 5001, "options": {"gamma": [0.1, 0.2]}}, "has 10,002 runs"),
        ({"options": {"gamma": 0.9}}, "gamma must be a list"),
        ({"options": {"gamma": [0.9, 1.5]}}, "line 9: gamma must be a number"),
        ({"options": {"seed": [1]}}, "Give the seeds under `seeds`"),
        ({"variants": {"=1+1": {}}}, "must begin with a letter or a digit"),
        ({"variants": {"a": {}, "A": {}}}, "is given twice"),
        ({"set": ["gamma=0.9"]}, "`set` to be a mapping"),
        ({"variants": {"a": None, "b": 1}}, "line 10: A sweep needs `variants` to be a mapping"),
        ({"timesteps": 0}, "n_timesteps cannot be 0"),
    ],
)
def test_a_mistake_gives_one_message_and_makes_nothing(command, changes, message):
    write_sweep(**changes)
    assert message in command("sweep grid.yml", status=2).err
    assert not Path("runs").exists()


SCALARS = st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.sampled_from(["gamma", "a2c", "", "1"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("gamma"), inner))


@given(st.sampled_from([*BASE_SWEEP, "format", "timesteps", "set", "options", "variants"]), VALUES)
def test_any_value_gives_runs_or_a_clear_refusal(key, value):
    try:
        cells = read_sweep(write_sweep(**{key: value})).cells
    except UsageError:
        return
    assert 0 < len(cells) == len({cell.run for cell in cells})


def test_the_manuals_files_and_the_example_are_read():
    space, sweep = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.DOTALL)
    Path("space.yml").write_text(space)
    Path("sweep.yml").write_text(sweep)
    assert load_space("dual-clip-ppo", "space.yml").distributions["dual_clip"].choices == (None, 2, 3)
    assert len((written := read_sweep(Path("sweep.yml"))).cells) == 24
    assert written == read_sweep(ROOT / "examples/sweep.yml")
