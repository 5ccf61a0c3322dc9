"""Converting between a trial's parameters and a config, and checking that a space gives valid configs."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.loading import with_values
from sb3_ext.config.nested_keys import flatten
from sb3_ext.config.settings import BOOKKEEPING
from sb3_ext.runs.model_factory import check_buildable
from sb3_ext.tuning.space.choices import decode_choice, encode_choice
from sb3_ext.tuning.space.space_files import SCHEDULE, Space

_NOT_TUNABLE = BOOKKEEPING | {"n_timesteps"}


def config_for(base: Config, space: Space, params: Mapping[str, Any]) -> Config:
    values = {name: decode_choice(params[name]) for name in space.distributions if not name.endswith(SCHEDULE)}
    for name in values:
        if f"{name}{SCHEDULE}" in space.distributions and (start := values[name]) is not None:
            values[name] = _scheduled(start, params[f"{name}{SCHEDULE}"])
    return with_values(base, values, space.places)


def _scheduled(start: Any, kind: str) -> Any:
    if kind == "linear_to_tenth" and isinstance(start, int | float):
        return f"lin_{start}_{start / 10:.12g}"
    return start if kind == "constant" else f"lin_{start}"


def params_of(config: Config, space: Space) -> dict[str, Any]:
    """Return the config's values that lie in the space, as a trial's parameters."""
    values = config.entry() | flatten(config.entry())
    for name, value in list(values.items()):
        values[f"{name}{SCHEDULE}"] = "constant"
        if isinstance(value, str) and value.startswith("lin_") and f"{name}{SCHEDULE}" in space.distributions:
            del values[f"{name}{SCHEDULE}"]
            start, *end = map(float, value.split("_")[1:])
            if not end or (math.isclose(end[0], start / 10) and _allows_tenth(space, name)):
                values[name], values[f"{name}{SCHEDULE}"] = start, "linear_to_tenth" if end else "linear"
    return values_in_space(space, values)


def _allows_tenth(space: Space, name: str) -> bool:
    return bool(values_in_space(space, {f"{name}{SCHEDULE}": "linear_to_tenth"}))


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
        if name.endswith(SCHEDULE) and not set(values) <= {"constant", "linear", "linear_to_tenth"}:
            raise UsageError(f"{space.places[name]}: The choices of {name} are constant, linear and linear_to_tenth.")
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
