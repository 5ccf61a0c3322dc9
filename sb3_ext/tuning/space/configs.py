"""From a trial's parameters to a config, and back."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.loading import checked_config, override
from sb3_ext.config.settings import BOOKKEEPING
from sb3_ext.config.yaml_io import Document
from sb3_ext.runs.model_factory import check_buildable
from sb3_ext.tuning.space.choices import from_label, to_label
from sb3_ext.tuning.space.space_files import SCHEDULE, Space
from sb3_ext.tuning.validation import dotted, leaves

_NOT_TUNABLE = BOOKKEEPING | {"n_timesteps"}


def varied(base: Config, values: Mapping[str, Any], places: Mapping[str, str]) -> Config:
    """The config with these values by dotted key. An error names the place where its value was written."""
    entry = Document(deepcopy(base.entry()), base.origin.source, dict(base.origin.places))
    override(entry, values)
    entry.places |= {tuple(name.split(".")): places[name] for name in values if name in places}
    return checked_config(base.algorithm, base.env_id, entry)


def config_for(base: Config, space: Space, params: Mapping[str, Any]) -> Config:
    values = {name: from_label(params[name]) for name in space.distributions if not name.endswith(SCHEDULE)}
    for name in values:
        if f"{name}{SCHEDULE}" in space.distributions and params[f"{name}{SCHEDULE}"] == "linear":
            values[name] = None if values[name] is None else f"lin_{values[name]}"
    return varied(base, values, space.places)


def params_of(config: Config, space: Space) -> dict[str, Any]:
    """Those of the config's values that lie in the space."""
    values = config.entry() | {dotted(keys): value for keys, value in leaves(config.entry())}
    for name, value in list(values.items()):
        values[f"{name}{SCHEDULE}"] = "constant"
        if isinstance(value, str) and value.startswith("lin_") and f"{name}{SCHEDULE}" in space.distributions:
            del values[f"{name}{SCHEDULE}"]
            if value.count("_") == 1:
                values[name], values[f"{name}{SCHEDULE}"] = float(value.removeprefix("lin_")), "linear"
    return lying_in(space, values)


def lying_in(space: Space, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that the space holds, as Optuna spells them."""
    params = {}
    for name, distribution in space.distributions.items():
        with suppress(KeyError, ValueError):
            if distribution._contains(stored := distribution.to_internal_repr(to_label(values[name]))):
                params[name] = distribution.to_external_repr(stored)
    return params


def check_space(base: Config, space: Space) -> None:
    """Try every choice, and the ends of every range, so that no trial is the first to meet a mistake."""
    probes = {name: _probes(distribution) for name, distribution in space.distributions.items()}
    for name, values in probes.items():
        if name in _NOT_TUNABLE:
            raise UsageError(f"{space.places[name]}: {name} cannot be tuned, since trials are compared on equal terms.")
        if name.endswith(SCHEDULE) and not set(values) <= {"constant", "linear"}:
            raise UsageError(f"{space.places[name]}: The choices of {name} are constant and linear.")
        if name.endswith(SCHEDULE) and name.removesuffix(SCHEDULE) not in probes:
            raise UsageError(f"{space.places[name]}: {name} needs {name.removesuffix(SCHEDULE)} in the space too.")
    usual = {name: values[0] for name, values in probes.items()}
    for name, values in probes.items():
        for value in values:
            check_buildable(config := config_for(base, space, usual | {name: value}))
        if isinstance(whole := space.distributions[name], IntDistribution) and _takes_fractions(config, name):
            advice = f"Write its range as {whole.low:.1f} to {whole.high:.1f}, with a step if you want one."
            raise UsageError(f"{space.places[name]}: {name} is not a count, but its range is of integers. {advice}")


def covering_configs(base: Config, space: Space) -> Iterator[Config]:
    """A few that between them hold every choice, and the ends of every range. A model for each value would be slow."""
    probes = {name: _probes(distribution) for name, distribution in space.distributions.items()}
    for index in range(max(map(len, probes.values()))):
        yield config_for(base, space, {name: values[index % len(values)] for name, values in probes.items()})


def _probes(distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high = distribution.low, distribution.high
    # A count takes the ends of the range 1.0 to 10.0, but not what lies between.
    inside = low + (high - low) / math.pi if distribution.step is None else min(low + distribution.step, high)
    return [low, high, inside]


def _takes_fractions(config: Config, name: str) -> bool:
    """Checking a config turns an integer into a float where the setting is one."""
    value = config.entry().get(name)
    return isinstance(value, float) or (isinstance(value, str) and value.startswith("lin_"))
