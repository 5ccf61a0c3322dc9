"""Reading a sweep file, and expanding it into its runs."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, StrictBool

from sb3_ext._errors import UsageError
from sb3_ext.config import env_ids
from sb3_ext.config.loading import load_config, with_values
from sb3_ext.config.nested_keys import dotted, leaves
from sb3_ext.config.options import located
from sb3_ext.config.plain_data import as_plain_data
from sb3_ext.config.registry import find_algorithm
from sb3_ext.config.settings import LARGEST_SEED
from sb3_ext.config.user_code import path_of
from sb3_ext.config.yaml_io import Document, Keys, read_document
from sb3_ext.runs.recommended import with_task_values
from sb3_ext.tuning.paths import folder_name
from sb3_ext.tuning.sweeps.grid import Cell
from sb3_ext.tuning.validation import WholeNumber, as_names, read_body, validate
from sb3_ext.tuning.workers.objective import dry_run, each_notice_once
from sb3_ext.tuning.workers.progress import showing_checks

FORMAT_VERSION = 1
MAX_RUNS = 10_000
_MAPPING = "a mapping, with each of its keys on an indented line"
_Names = Annotated[list[str], BeforeValidator(as_names), Field(min_length=1)]
_SeedCount = Annotated[WholeNumber, Field(ge=1, le=MAX_RUNS)]
_SeedList = Annotated[list[Annotated[WholeNumber, Field(ge=0, le=LARGEST_SEED)]], Field(min_length=1)]
_Mapping = dict[Any, Any] | None


class _Schema(BaseModel, extra="forbid"):
    algorithms: _Names = Field(description="an algorithm or a list of them")
    envs: _Names = Field(description="an env id or a list of them")
    seeds: _SeedCount | _SeedList = Field(
        description=f"a count from 1 to {MAX_RUNS:,}, or a list of whole numbers from 0 to {LARGEST_SEED:,}"
    )
    timesteps: Any = None  # It is checked as the config's n_timesteps.
    episodes: WholeNumber = Field(20, ge=1, le=10**6, description="a whole number from 1 to 1,000,000")
    recommended: StrictBool = Field(False, description="true or false")
    config: str | None = Field(None, description="the path of a config file (settings go under `set`)")
    set: _Mapping = Field(None, description=_MAPPING)
    options: _Mapping = Field(None, description=_MAPPING)
    variants: dict[Any, _Mapping] | None = Field(None, description="a mapping of names to mappings of settings")


class _Variant(NamedTuple):
    label: str
    values: dict[str, Any]
    places: dict[str, str]

    def plus(self, other: "_Variant") -> "_Variant":
        label = ",".join(filter(None, (self.label, other.label)))
        # Values are applied in order, and one may be nested in another, so those that win must come last.
        earlier = {name: value for name, value in self.values.items() if name not in other.values}
        return _Variant(label, earlier | other.values, self.places | other.places)


@dataclass(frozen=True)
class SweepFile:
    cells: list[Cell]
    """They are ordered by seed, so that a sweep that is stopped has run each variant about equally often."""
    episodes: int


def read_sweep(source: str | Path | Mapping[str, Any], *, progress_bar: bool = False) -> SweepFile:
    """Read the file and build every config once, so that a mistake in any is found before training starts."""
    document = _as_document(source) if isinstance(source, Mapping) else read_document(Path(source))
    body = read_body(document, "sweep", "algorithms: [dual-clip-ppo]", FORMAT_VERSION)
    sweep = validate(_Schema, body, document, "A sweep")
    with located(document, ("algorithms",)):
        algorithms = _distinct([find_algorithm(name).name for name in sweep.algorithms])
    with located(document, ("recommended",)):
        for name in algorithms if sweep.recommended else ():
            find_algorithm(name).require_recipe()
    with located(document, ("envs",)):
        _distinct([env_ids.find_env(name).id for name in sweep.envs])
    with located(document, ("seeds",)):
        seeds = range(sweep.seeds) if isinstance(sweep.seeds, int) else _distinct(sweep.seeds)
    axes = [_named_variants(document, sweep.variants or {}), *_option_axes(document, sweep.options or {})]
    if (count := len(algorithms) * len(sweep.envs) * len(seeds) * math.prod(map(len, axes))) > MAX_RUNS:
        raise document.error((), f"This sweep has {count:,} runs, and the most is {MAX_RUNS:,}.")
    common = _variant(document, ("set",), sweep.set)
    if sweep.timesteps is not None:
        places = {"n_timesteps": document.place("timesteps")}
        common = common.plus(_Variant("", {"n_timesteps": sweep.timesteps}, places))

    variants = [reduce(_Variant.plus, parts, common) for parts in itertools.product(*axes)]
    if any("seed" in variant.values for variant in variants):
        raise document.error((), "Give the seeds under `seeds`.")
    file = None if sweep.config is None else document.folder / sweep.config
    base_of = cache(lambda algo, env: load_config(algo, env, file, recommended=sweep.recommended))

    experiments = []
    combinations = list(itertools.product(algorithms, sweep.envs, variants))
    with showing_checks(combinations, "configs", progress_bar) as checked, each_notice_once():
        for algo, env, variant in checked:
            names = find_algorithm(algo).label, env_ids.without_module(env), variant.label or "default"
            config = with_values(base_of(algo, env), variant.values, variant.places, document.folder)
            config = config.with_settings(seed=None)
            config = dry_run(with_task_values(config) if sweep.recommended else config)
            experiments.append(("/".join(map(folder_name, names)), config, variant.label))
    with located(document, ()):
        _distinct([folder.lower() for folder, _, _ in experiments])  # Some file systems ignore case.
    cells = [
        Cell(f"{folder}/seed-{seed}", config.with_settings(seed=seed), label)
        for seed in seeds
        for folder, config, label in experiments
    ]
    return SweepFile(cells, sweep.episodes)


def _as_document(sweep: Mapping[str, Any]) -> Document:
    """The settings under ``set`` and ``variants`` are converted later, as any overrides are."""
    data = dict(sweep)
    for key in data.keys() & {"algorithms", "envs"}:
        items = data[key] if isinstance(data[key], list | tuple) else [data[key]]
        data[key] = [path_of(each) if callable(each) else each for each in items]
    rest = {key: value for key, value in data.items() if key not in ("set", "variants")}
    return Document(data | as_plain_data(rest, (), keeps_arrays=False), "The sweep")


def _distinct(values: list[Any]) -> list[Any]:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise UsageError(f"{min(repeated)} is given twice.")
    return values


def _variant(document: Document, keys: Keys, settings: _Mapping, label: str = "") -> _Variant:
    values = {str(name): value for name, value in (settings or {}).items()}
    return _Variant(label, values, {str(name): document.place(*keys, name) for name in settings or {}})


def _named_variants(document: Document, variants: dict[Any, _Mapping]) -> list[_Variant]:
    for name in variants:
        # A spreadsheet would run a name that begins with =, + or - as a formula.
        if not re.match(r"\w", str(name)) or not str(name).isprintable():
            raise document.error(("variants", name), f"A variant's name must begin with a letter or a digit: {name!r}.")
    named = [_variant(document, ("variants", name), settings, str(name)) for name, settings in variants.items()]
    return named or [_Variant("", {}, {})]


def _option_axes(document: Document, options: dict[Any, Any]) -> Iterator[list[_Variant]]:
    for keys, values in leaves(options, keys=("options",)):
        name, place = dotted(keys[1:]), document.place(*keys)
        if not isinstance(values, list) or not values:
            raise document.error(keys, f"{name} must be a list of values to try. One value for all goes under `set`.")
        # A label has the form that --set takes.
        texts = (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values)
        with located(document, keys):
            labels = _distinct([f"{name}={text}" for text in texts])
        yield [_Variant(label, {name: value}, {name: place}) for label, value in zip(labels, values, strict=True)]
