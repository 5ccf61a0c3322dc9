"""Converting between a trial's parameters and a config, and checking that a space gives valid configs."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.loading import checked_config, override
from sb3_ext.config.nested_keys import flatten
from sb3_ext.config.settings import BOOKKEEPING
from sb3_ext.config.yaml_io import Document
from sb3_ext.runs.model_factory import check_buildable
from sb3_ext.tuning.space.choices import decode_choice, encode_choice
from sb3_ext.tuning.space.space_files import SCHEDULE, Space

_NOT_TUNABLE = BOOKKEEPING | {"n_timesteps"}


def with_values(base: Config, values: Mapping[str, Any], places: Mapping[str, str]) -> Config:
    """Return the config with these values set by dotted key. Errors name a value's file and line from ``places``."""
    entry = Document(deepcopy(base.entry()), base.origin.source, dict(base.origin.places))
    override(entry, values)
    entry.places |= {tuple(name.split(".")): places[name] for name in values if name in places}
    return checked_config(base.algorithm, base.env_id, entry)


def config_for(base: Config, space: Space, params: Mapping[str, Any]) -> Config:
    values = {name: decode_choice(params[name]) for name in space.distributions if not name.endswith(SCHEDULE)}
    for name in values:
        if f"{name}{SCHEDULE}" in space.distributions and params[f"{name}{SCHEDULE}"] == "linear":
            values[name] = None if values[name] is None else f"lin_{values[name]}"
    return with_values(base, values, space.places)


def params_of(config: Config, space: Space) -> dict[str, Any]:
    """Return the config's values that lie in the space, as a trial's parameters."""
    values = config.entry() | flatten(config.entry())
    for name, value in list(values.items()):
        values[f"{name}{SCHEDULE}"] = "constant"
        if isinstance(value, str) and value.startswith("lin_") and f"{name}{SCHEDULE}" in space.distributions:
            del values[f"{name}{SCHEDULE}"]
            if value.count("_") == 1:
                values[name], values[f"{name}{SCHEDULE}"] = float(value.removeprefix("lin_")), "linear"
    return values_in_space(space, values)


def values_in_space(space: Space, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that lie in the space, encoded as Optuna stores them."""
    params = {}
    for name, distribution in space.distributions.items():
        with suppress(KeyError, ValueError):
            if distribution._contains(stored := distribution.to_internal_repr(encode_choice(values[name]))):
                params[name] = distribution.to_external_repr(stored)
    return params


def check_space(base: Config, space: Space) -> None:
    """Try every choice and both ends of every range, so that a mistake is found before any trial runs."""
    samples = {name: _test_values(each) for name, each in space.distributions.items()}
    for name, values in samples.items():
        if name in _NOT_TUNABLE:
            raise UsageError(f"{space.places[name]}: {name} cannot be tuned, since trials are compared on equal terms.")
        if name.endswith(SCHEDULE) and not set(values) <= {"constant", "linear"}:
            raise UsageError(f"{space.places[name]}: The choices of {name} are constant and linear.")
        if name.endswith(SCHEDULE) and name.removesuffix(SCHEDULE) not in samples:
            raise UsageError(f"{space.places[name]}: {name} needs {name.removesuffix(SCHEDULE)} in the space too.")
    defaults = {name: values[0] for name, values in samples.items()}
    for name, values in samples.items():
        for value in values:
            check_buildable(config := config_for(base, space, defaults | {name: value}))
        if isinstance(integers := space.distributions[name], IntDistribution) and _takes_fractions(config, name):
            advice = f"Write its range as {integers.low:.1f} to {integers.high:.1f}, with a step if you want one."
            raise UsageError(f"{space.places[name]}: {name} is not a count, but its range is of integers. {advice}")


def covering_configs(base: Config, space: Space) -> Iterator[Config]:
    """Yield a few configs that together cover every choice and range end, since a model for each value is slow."""
    samples = {name: _test_values(each) for name, each in space.distributions.items()}
    for index in range(max(map(len, samples.values()))):
        yield config_for(base, space, {name: values[index % len(values)] for name, values in samples.items()})


def _test_values(distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    low, high = distribution.low, distribution.high
    # An integer setting accepts both ends of the range 1.0 to 10.0, so a value between them is needed too.
    inside = low + (high - low) / math.pi if distribution.step is None else min(low + distribution.step, high)
    return [low, high, inside]


def _takes_fractions(config: Config, name: str) -> bool:
    """Whether the setting is a float. Checking the config has already converted an integer given for one."""
    value = config.entry().get(name)
    return isinstance(value, float) or (isinstance(value, str) and value.startswith("lin_"))
