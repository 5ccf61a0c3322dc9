"""Arrays among an env's arguments come back as they were, from a file beside the config."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sb3_ext import Agent, UsageError, runs
from sb3_ext.config.arrays import with_loaded_arrays
from sb3_ext.config.loading import load_config
from tests.support.own import SMALL_PPO, STORE, Store

YEAR = np.random.default_rng(0).uniform(900, 1100, 8760)


def train(out="run", **options):
    return runs.train("dual-clip-ppo", Store, overrides=SMALL_PPO, timesteps=16, seed=0, out=out, **options)


def prices_of(run, **options):
    return Agent.load(run, **options).make_env().unwrapped.prices


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore:Stored array in format")
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    hnp.arrays(
        hnp.scalar_dtypes() | hnp.unicode_string_dtypes() | hnp.array_dtypes(),
        hnp.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
    st.text(max_size=3),
)
def test_any_array_survives_a_config_file(array, key):
    array = array.T  # It is then in Fortran's order.
    load_config("ppo", Store, {"env_kwargs": {"data": {key: [1, array]}}}).write(Path("config.yml"))
    _, found = with_loaded_arrays(load_config("ppo", Store, "config.yml").settings.env_kwargs)["data"][key]
    assert (type(found), found.dtype, found.shape, found.tobytes()) == (
        np.ndarray,
        array.dtype,
        array.shape,
        array.tobytes(),
    )


@pytest.mark.quick
def test_a_year_of_prices_makes_a_run_that_can_be_moved_and_repeated(monkeypatch):
    shutil.move(train(env_kwargs={"prices": YEAR}), "moved")
    monkeypatch.setattr(pickle, "load", None)
    (stored,) = Path("moved").glob("prices-*.npy")
    assert np.array_equal(np.load(stored, allow_pickle=False), YEAR)
    assert Path("moved/config.yml").stat().st_size < 2000
    first = prices_of("moved")
    first[:] = 0
    assert np.array_equal(prices_of(train("again", config="moved/config.yml")), YEAR)


def test_a_file_is_named_relative_to_its_config_or_to_the_working_folder(command):
    Path("configs").mkdir()
    np.save("configs/a.npy", YEAR)
    np.save("b.npy", YEAR[:9].astype(np.float32))
    Path("configs/mine.yml").write_text("n_steps: 64\nenv_kwargs:\n  prices: {__npy__: a.npy}\n")
    line = f"train dual-clip-ppo {STORE} --config configs/mine.yml --timesteps 64"
    command(f"{line} --out a")
    command(f"{line} --out b --set env_kwargs.prices.__npy__=b.npy")
    assert (prices_of("a").shape, prices_of("b").dtype) == ((8760,), np.float32)


def test_a_model_acts_without_its_array_and_says_how_to_give_another():
    next(train(env_kwargs={"prices": YEAR}).glob("*.npy")).unlink()
    assert Agent.load("run").predict(np.float32([1000, 0]))[0].shape == (1,)
    with pytest.raises(UsageError, match=r"the file of env_kwargs.prices.*--set env_kwargs.prices.__npy__=FILE"):
        runs.evaluate("run")
    assert runs.evaluate("run", 1, env_kwargs={"prices": YEAR}).episodes == 1


@pytest.mark.quick
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([1, None]), "prices is an array of Python objects"),
        (np.ma.masked_invalid([1.0, np.nan]), "prices is a MaskedArray"),
        (pd.Series([1.0]), r"prices must be a value that a config file can hold.*to_numpy"),
        (lambda hour: 1.0, "prices must be a value"),
        (YEAR.tolist(), "env_kwargs cannot be stored.*as NumPy arrays"),
        ({(0, 1): 2.0}, r"has the key \(0, 1\)"),
        ({"__npy__": "absent.npy"}, "Cannot read absent.npy"),
        ({"__npy__": "objects.npy"}, "objects.npy.* is not an array of numbers or text"),
        ({"__npy__": "prices.csv"}, "prices.csv.* is not an array of numbers or text"),
        ({"__npy__": 3}, "must name one file"),
    ],
)
@pytest.mark.parametrize("key", ["env_kwargs", "eval_env_kwargs"])
def test_what_cannot_be_stored_is_refused_before_training(key, value, message):
    np.save("objects.npy", np.array([None]))
    Path("prices.csv").write_text("1,2\n")
    with pytest.raises(UsageError, match=message):
        train(**{key: {"prices": value}})
    assert not Path("run").exists()
