"""Reading a search space from a YAML file into Optuna's distributions. Nothing here imports torch."""

import json
import math
import reprlib
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)
from pydantic import BaseModel, BeforeValidator, Field, StrictBool

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.config.catalogue import shipped_folder
from sb3_ext.config.nested_keys import dotted, is_within, leaves
from sb3_ext.config.plain_data import as_plain_data
from sb3_ext.config.registry import AlgorithmSource, find_algorithm
from sb3_ext.config.yaml_io import Document, read_document
from sb3_ext.tuning.space.choices import decode_choice, encode_choice
from sb3_ext.tuning.validation import as_names, as_number, read_body, validate

SpaceSource: TypeAlias = str | Path | Mapping[str, Any] | None
"""A space file, or what that holds. A value may also be one of Optuna's distributions."""

FORMAT_VERSION = 1
SCHEDULE = ".schedule"
_OPTUNA_TYPES = {"FloatDistribution": "float", "IntDistribution": "int"}
_LARGEST = 2**53  # Optuna stores every value as a float.
_Finite = Annotated[int | float, Field(ge=-_LARGEST, le=_LARGEST), BeforeValidator(as_number)]


class _Range(BaseModel, extra="forbid"):
    low: _Finite = Field(description="a finite number")
    high: _Finite = Field(description="a finite number")
    log: StrictBool = Field(False, description="true or false")
    step: _Finite | None = Field(None, description="a finite number")
    type: Literal["int", "float"] | None = Field(None, description="int or float")


@dataclass
class Space:
    distributions: dict[str, BaseDistribution] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """The file and line of each parameter."""

    def without(self, names: Iterable[str]) -> "Space":
        """Return the space without these settings and those nested in them."""
        names = list(names)
        kept = [name for name in self.distributions if not any(is_within(name, outer) for outer in names)]
        return Space({name: self.distributions[name] for name in kept}, self.places)

    def without_pinned(self, overrides: Mapping[str, Any] | Iterable[str]) -> "Space":
        """Return the space without the settings that the overrides pin."""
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
    algo: AlgorithmSource,
    *,
    recommended: bool = False,
    space: SpaceSource = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
) -> dict[str, BaseDistribution]:
    """Return the distributions to ask Optuna for, by the dotted key of the setting that each one varies.

    :param recommended: take the space around the algorithm's recipe as the shipped one
    :param space: a space file, or a dict of what that holds; by default the one shipped for the algorithm
    :param overrides: pinned settings, which are left out of the result
    """
    return load_space(algo, space, recommended).without_pinned(overrides).distributions


def load_space(algo: AlgorithmSource, source: SpaceSource = None, recommended: bool = False) -> Space:
    """:param recommended: the shipped spaces, also for ``extends``, are those around the recipes"""
    algorithm = find_algorithm(algo)
    if recommended:
        algorithm.require_recipe()
    if isinstance(source, Mapping):
        data = as_plain_data(_without_distributions(source), (), keeps_arrays=False)
        return parse_space(Document(data, "The search space"), recommended)
    shipped = shipped_folder("zoo_configs") / "spaces" / ("recommended" * recommended) / f"{algorithm.base.name}.yml"
    return parse_space(read_document(shipped if source is None else Path(source)), recommended)


def _without_distributions(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_distributions(item) for key, item in value.items()}
    return json.loads(distribution_to_json(value)) if isinstance(value, BaseDistribution) else value


def parse_space(document: Document, recommended: bool = False) -> Space:
    data = read_body(document, "search space", "gamma: [0.98, 0.99]", FORMAT_VERSION)
    space = _inherited(document, data.pop("extends", None), as_names(data.pop("without", None)), recommended)
    own: set[str] = set()
    for keys, written in leaves(data, leaf_keys=(*_Range.model_fields, "choices", "attributes")):
        if (name := dotted(keys)) in own:
            raise document.error(keys, f"{name} is given twice.")
        space.places[name] = place = document.place(*keys)
        space.distributions[name] = _distribution(name, Document(written, place))
        own.add(name)
    # A setting that is tuned as a whole would overwrite its parts, or they would overwrite it.
    for outer in own:
        parts = [name for name in space.distributions if name.startswith(f"{outer}.") and name != outer + SCHEDULE]
        if clash := next((name for name in parts if name in own), None):
            raise UsageError(f"{space.places[clash]}: {outer} is tuned as a whole, so {clash} cannot be tuned too.")
        space = space.without(parts)
    return space


def _inherited(document: Document, algo: Any, names: list[str], recommended: bool) -> Space:
    try:
        space = Space() if algo is None else load_space(str(algo), None, recommended)
    except UsageError as error:
        raise document.error(("extends",), f"extends names the algorithm whose space is changed. {error}") from None
    if names and algo is None:
        raise document.error(("without",), "without needs `extends`, with the algorithm whose space is changed.")
    for name in names:
        if not any(is_within(known, name) for known in space.distributions):
            hint = suggestion(name, space.distributions)
            raise document.error(("without",), f"The space that this extends has no {name!r}.{hint}")
    return space.without(names)


def _distribution(name: str, entry: Document) -> BaseDistribution:
    match entry.data:
        case list() as choices:
            return _categorical(name, choices, entry)
        case {"choices": list(choices), **rest} if rest in ({}, {"type": "categorical"}):
            return _categorical(name, choices, entry)
        # The next three cases are Optuna's JSON, which `sb3-ext space` prints.
        case {"name": "CategoricalDistribution", "attributes": {"choices": list(encoded)}}:
            return _categorical(name, [decode_choice(choice) for choice in encoded], entry)
        case {"name": str(kind), "attributes": dict(attributes)} if kind in _OPTUNA_TYPES:
            return _numeric(name, {**attributes, "type": _OPTUNA_TYPES[kind]}, entry)
        case {"name": kind, "attributes": _}:
            raise entry.error((), f"{name} cannot be read as Optuna's JSON of a {reprlib.repr(kind)}.")
        case dict() if "choices" not in entry.data:
            return _numeric(name, entry.data, entry)
    expected = "a list of choices, or a range such as {low: 0.9, high: 0.99}"
    raise entry.error((), f"{name} must be {expected}; got {reprlib.repr(entry.data)}.")


def _categorical(name: str, values: list[Any], entry: Document) -> CategoricalDistribution:
    if not (choices := [encode_choice(value) for value in values]):
        raise entry.error((), f"{name} has no choices.")
    for index, choice in enumerate(choices):
        if isinstance(choice, float) and math.isnan(choice):
            raise entry.error((), f"{name} cannot be NaN.")
        if choice in choices[:index]:  # Optuna treats 1, 1.0 and true as the same choice.
            advice = "A choice that is a list has its own brackets: [[64, 64]]."
            raise entry.error((), f"{name} has the choice {choice} twice. {advice}")
    return CategoricalDistribution(choices)


def _numeric(name: str, data: dict[Any, Any], entry: Document) -> FloatDistribution | IntDistribution:
    given = validate(_Range, data, entry, name)
    low, high, step = numbers = given.low, given.high, 1 if given.step is None else given.step
    is_int = given.type == "int" if given.type else all(isinstance(number, int) for number in numbers)
    if is_int and any(number % 1 for number in numbers):
        raise entry.error((), f"{name} has type int, so its low, high and step must be whole.")
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Otherwise Optuna would only warn, and lower `high` to fit the step.
        try:
            if is_int:
                return IntDistribution(int(low), int(high), given.log, int(step))
            return FloatDistribution(low, high, given.log, given.step)
        except (UserWarning, ArithmeticError):
            raise entry.error((), f"{name} cannot go from {low} to {high} in steps of {given.step}.") from None
        except ValueError as error:
            raise entry.error((), f"{name} is not a range: {error}") from None
