"""From a sweep file to the runs that it stands for."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from sb3_ext._errors import suggestion
from sb3_ext.config import env_ids
from sb3_ext.config.loading import load_config
from sb3_ext.config.options import located
from sb3_ext.config.registry import find_algorithm
from sb3_ext.config.settings import LARGEST_SEED
from sb3_ext.config.yaml_io import Document, Keys, read_document
from sb3_ext.tuning.paths import folder_name
from sb3_ext.tuning.space.choices import as_text
from sb3_ext.tuning.space.configs import varied
from sb3_ext.tuning.sweeps.grid import Cell
from sb3_ext.tuning.validation import dotted, leaves, require_mapping, whole_number
from sb3_ext.tuning.workers.objective import rehearsed

FORMAT_VERSION = 1
MOST_RUNS = 10_000
_KEYS = ("algorithms", "envs", "seeds", "timesteps", "episodes", "config", "set", "options", "variants")


class _Variant(NamedTuple):
    label: str
    values: dict[str, Any]
    places: dict[str, str]

    def plus(self, other: "_Variant") -> "_Variant":
        label = ",".join(filter(None, (self.label, other.label)))
        # Values are applied in order, and one may lie within another, so the winners must come last.
        earlier = {name: value for name, value in self.values.items() if name not in other.values}
        return _Variant(label, earlier | other.values, self.places | other.places)


@dataclass(frozen=True)
class SweepFile:
    cells: list[Cell]
    """Seed by seed, so that a sweep that is stopped has run every variant about as often."""
    episodes: int


def read_sweep(path: Path) -> SweepFile:
    """Every config is built once, so that a mistake in the last does not wait for the first to be trained."""
    document = read_document(path)
    data = require_mapping(document, "sweep", "algorithms: [dual-clip-ppo]", FORMAT_VERSION)
    for key in data:
        if key not in _KEYS:
            hint = suggestion(str(key), _KEYS)
            raise document.error((key,), f"A sweep has no key {key!r}.{hint} It takes: {', '.join(_KEYS)}.")
    algorithms, envs, seeds = _algorithms(document), _envs(document), _seeds(document)
    episodes = whole_number(document, "episodes", data.get("episodes", 20), 1, 10**6)
    axes = [_named_variants(document), *_option_axes(document)]
    if (count := len(algorithms) * len(envs) * len(seeds) * math.prod(map(len, axes))) > MOST_RUNS:
        raise document.error((), f"This sweep has {count:,} runs, and the most is {MOST_RUNS:,}.")
    if not isinstance(config := data.get("config"), str | None):
        raise document.error(("config",), "config must be the path of a config file. Settings go under `set`.")

    experiments = []
    for algo, env in itertools.product(algorithms, envs):
        base = load_config(algo, env, None if config is None else path.parent / config)
        for variant in _combined(_common(document), axes):
            if "seed" in variant.values:
                raise document.error((), "Give the seeds under `seeds`.")
            names = algo, env_ids.without_module(env), variant.label or "default"
            made = rehearsed(varied(base, variant.values, variant.places).with_settings(seed=None))
            experiments.append(("/".join(map(folder_name, names)), made, variant.label))
    _distinct(document, (), [folder.lower() for folder, _, _ in experiments])  # Some file systems ignore case.
    cells = [
        Cell(f"{folder}/seed-{seed}", made.with_settings(seed=seed), label)
        for seed in seeds
        for folder, made, label in experiments
    ]
    return SweepFile(cells, episodes)


def _listed(document: Document, key: str) -> list[Any]:
    if (written := document.data.get(key)) is None or written == []:
        raise document.error((key,), f"A sweep needs `{key}`.")
    return written if isinstance(written, list) else [written]


def _distinct(document: Document, keys: Keys, values: list[Any]) -> list[Any]:
    for value, group in itertools.groupby(sorted(values)):
        if len(list(group)) > 1:
            raise document.error(keys, f"{value} is given twice.")
    return values


def _algorithms(document: Document) -> list[str]:
    written = _listed(document, "algorithms")
    with located(document, ("algorithms",)):
        names = [find_algorithm(str(each)).name for each in written]
    return _distinct(document, ("algorithms",), names)


def _envs(document: Document) -> list[str]:
    written = [str(each) for each in _listed(document, "envs")]
    with located(document, ("envs",)):
        names = [env_ids.find_env(each).id for each in written]
    _distinct(document, ("envs",), names)
    return written


def _seeds(document: Document) -> list[int]:
    written = _listed(document, "seeds")
    if not isinstance(document.data["seeds"], list):
        return list(range(whole_number(document, "seeds", written[0], 1, MOST_RUNS)))
    return _distinct(document, ("seeds",), [whole_number(document, "seeds", each, 0, LARGEST_SEED) for each in written])


def _mapping(document: Document, keys: Keys, written: Any) -> dict[Any, Any]:
    if not isinstance(written, dict | None):
        raise document.error(keys, f"{keys[-1]} must be a mapping, with each of its keys on an indented line.")
    return written or {}


def _settings(document: Document, keys: Keys, written: Any, label: str = "") -> _Variant:
    values = _mapping(document, keys, written)
    places = {str(name): document.place(*keys, name) for name in values}
    return _Variant(label, {str(name): value for name, value in values.items()}, places)


def _common(document: Document) -> _Variant:
    common = _settings(document, ("set",), document.data.get("set"))
    if (steps := document.data.get("timesteps")) is None:
        return common
    return common.plus(_Variant("", {"n_timesteps": steps}, {"n_timesteps": document.place("timesteps")}))


def _named_variants(document: Document) -> list[_Variant]:
    written = _mapping(document, ("variants",), document.data.get("variants"))
    for name in written:
        if not re.match(r"\w", str(name)) or not str(name).isprintable():  # A spreadsheet would run =, + or -.
            raise document.error(("variants", name), f"A variant's name must begin with a letter or a digit: {name!r}.")
    named = [_settings(document, ("variants", name), values, str(name)) for name, values in written.items()]
    return named or [_Variant("", {}, {})]


def _option_axes(document: Document) -> Iterator[list[_Variant]]:
    for keys, values in leaves(_mapping(document, ("options",), document.data.get("options")), keys=("options",)):
        name, place = dotted(keys[1:]), document.place(*keys)
        if not isinstance(values, list) or not values:
            raise document.error(keys, f"{name} must be a list of values to try. One value for all goes under `set`.")
        labels = _distinct(document, keys, [f"{name}={as_text(value)}" for value in values])
        yield [_Variant(label, {name: value}, {name: place}) for label, value in zip(labels, values, strict=True)]


def _combined(common: _Variant, axes: list[list[_Variant]]) -> Iterator[_Variant]:
    return (reduce(_Variant.plus, parts, common) for parts in itertools.product(*axes))
