"""Search spaces: from a YAML file to Optuna's distributions. Nothing here imports torch."""

import math
import reprlib
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.config.catalogue import shipped_folder
from sb3_ext.config.registry import find_algorithm
from sb3_ext.config.yaml_io import Document, read_document
from sb3_ext.tuning.space.choices import from_label, to_label
from sb3_ext.tuning.validation import dotted, is_within, leaves, require_mapping

FORMAT_VERSION = 1
SCHEDULE = ".schedule"
_RANGE_KEYS = ("low", "high", "log", "step", "type")
_OPTUNA_TYPES = {"FloatDistribution": "float", "IntDistribution": "int"}
_LARGEST = 2**53  # Optuna stores every value as a float.


@dataclass
class Space:
    distributions: dict[str, BaseDistribution] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """Where each was written."""

    def without(self, names: Iterable[str]) -> "Space":
        """Less these settings, and all that lies within them."""
        names = list(names)
        kept = [name for name in self.distributions if not any(is_within(name, outer) for outer in names)]
        return Space({name: self.distributions[name] for name in kept}, self.places)

    def pinning(self, overrides: Mapping[str, Any] | Iterable[str]) -> "Space":
        texts = [overrides] if isinstance(overrides, str) else overrides
        rest = self.without(pinned := [text.partition("=")[0].strip() for text in texts])
        for name in rest.distributions:
            if name + SCHEDULE in pinned:
                raise UsageError(f"A schedule is pinned in a space file, as in `{name}{SCHEDULE}: [linear]`.")
            if inner := next((key for key in pinned if is_within(key, name)), None):
                raise UsageError(f"{self.places[name]}: {name} is tuned as a whole, so {inner} cannot be pinned.")
        if not rest.distributions:
            raise UsageError("There is nothing to tune: the search space has no parameter that is not pinned.")
        return rest


def search_space(
    algo: str, *, space: str | Path | None = None, overrides: Mapping[str, Any] | Iterable[str] = ()
) -> dict[str, BaseDistribution]:
    """The distributions to ask Optuna for, by the dotted key of the setting that each varies.

    :param space: a space file; by default the algorithm's shipped one
    :param overrides: pinned settings, which are left out
    """
    return load_space(algo, space).pinning(overrides).distributions


def load_space(algo: str, path: str | Path | None = None) -> Space:
    shipped = shipped_folder("zoo_configs") / "spaces" / f"{find_algorithm(algo).name}.yml"
    return parse_space(read_document(shipped if path is None else Path(path)))


def parse_space(document: Document) -> Space:
    data = require_mapping(document, "search space", "gamma: [0.98, 0.99]", FORMAT_VERSION)
    space, own = _inherited(document, data.pop("extends", None), data.pop("without", [])), set()
    for keys, written in leaves(data, whole_if_has=(*_RANGE_KEYS, "choices", "attributes")):
        if (name := dotted(keys)) in own:
            raise document.error(keys, f"{name} is given twice.")
        try:
            space.distributions[name] = _distribution(written)
        except UsageError as error:
            raise document.error(keys, f"{name} {error}") from None
        space.places[name] = document.place(*keys)
        own.add(name)
    # A setting that is tuned as a whole would overwrite its parts, or they would overwrite it.
    for outer in own:
        parts = [name for name in space.distributions if name.startswith(f"{outer}.") and name != outer + SCHEDULE]
        if clash := next((name for name in parts if name in own), None):
            raise UsageError(f"{space.places[clash]}: {outer} is tuned as a whole, so {clash} cannot be tuned too.")
        space = space.without(parts)
    return space


def _inherited(document: Document, algo: Any, dropped: Any) -> Space:
    try:
        space = Space() if algo is None else load_space(str(algo))
    except UsageError as error:
        raise document.error(("extends",), f"extends names the algorithm whose space is changed. {error}") from None
    names = [str(name) for name in (dropped if isinstance(dropped, list) else [dropped])]
    if names and algo is None:
        raise document.error(("without",), "without needs `extends`, with the algorithm whose space is changed.")
    for name in names:
        if not any(is_within(known, name) for known in space.distributions):
            hint = suggestion(name, space.distributions)
            raise document.error(("without",), f"The space that this extends has no {name!r}.{hint}")
    return space.without(names)


def _distribution(written: Any) -> BaseDistribution:
    match written:
        case list() as choices:
            return _choices(choices)
        case {"choices": list(choices), **rest} if rest in ({}, {"type": "categorical"}):
            return _choices(choices)
        # What `sb3-ext space` prints.
        case {"name": "CategoricalDistribution", "attributes": {"choices": list(labels)}}:
            return _choices([from_label(label) for label in labels])
        case {"name": str(kind), "attributes": dict(attributes)} if kind in _OPTUNA_TYPES:
            return _range({**attributes, "type": _OPTUNA_TYPES[kind]})
        case {"name": kind, "attributes": _}:
            raise UsageError(f"cannot be read as Optuna's JSON of a {reprlib.repr(kind)}.")
        case dict() if "choices" not in written:
            return _range(written)
    raise UsageError(
        f"must be a list of choices, or a range such as {{low: 0.9, high: 0.99}}; got {reprlib.repr(written)}."
    )


def _choices(choices: list[Any]) -> CategoricalDistribution:
    labels = [to_label(choice) for choice in choices]
    if not labels:
        raise UsageError("has no choices.")
    for index, label in enumerate(labels):
        if isinstance(label, float) and math.isnan(label):
            raise UsageError("cannot be NaN.")
        if label in labels[:index]:  # To Optuna, 1, 1.0 and true are one choice.
            raise UsageError(f"has the choice {label} twice. A choice that is a list has its own brackets: [[64, 64]].")
    return CategoricalDistribution(labels)


def _range(written: dict[Any, Any]) -> FloatDistribution | IntDistribution:
    for key in written:
        if key not in _RANGE_KEYS:
            hint = suggestion(str(key), _RANGE_KEYS)
            raise UsageError(f"has no key {key!r}.{hint} A range takes low, high, log, step and type.")
    low, high = _number(written, "low"), _number(written, "high")
    step, log = None if written.get("step") is None else _number(written, "step"), written.get("log", False)
    numbers = (low, high, 1 if step is None else step)
    kind = written.get("type", "int" if all(isinstance(number, int) for number in numbers) else "float")
    if kind not in ("int", "float") or not isinstance(log, bool):
        raise UsageError("takes true or false for log, and int or float for type.")
    if kind == "int" and any(number % 1 for number in numbers):
        raise UsageError("has type int, so its low, high and step must be whole.")
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Optuna would lower `high` to fit the step.
        try:
            if kind == "int":
                return IntDistribution(int(low), int(high), log, int(numbers[2]))
            return FloatDistribution(low, high, log, step)
        except (UserWarning, ArithmeticError):
            raise UsageError(f"cannot go from {low} to {high} in steps of {step}.") from None
        except ValueError as error:
            raise UsageError(f"is not a range: {error}") from None


def _number(written: dict[Any, Any], key: str) -> float:
    if isinstance(value := written.get(key), str):  # It was written in quotes.
        with suppress(ValueError):
            value = int(value) if value.isdigit() else float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= _LARGEST:
        raise UsageError(f"needs a finite number for {key}; got {reprlib.repr(value)}.")
    return value
