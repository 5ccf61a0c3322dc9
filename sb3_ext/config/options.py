"""Checking the algorithm's options in a config, and turning them into the constructor's arguments."""

import inspect
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from stable_baselines3 import SAC

from sb3_ext._errors import OptionError, UsageError, suggestion
from sb3_ext._options import COUNT, FRACTION, NO_DEFAULT, Number, Option, Rule, check_values, declared_options, rules_of
from sb3_ext.config.expressions import names_a_class, parse_expression
from sb3_ext.config.imports import find_class
from sb3_ext.config.registry import Algorithm, find_algorithm
from sb3_ext.config.settings import Settings
from sb3_ext.config.yaml_io import TOO_LARGE, Document, Keys, is_too_large
from sb3_ext.loops.schedules import read_schedule

_SET_BY_THE_RUN = {
    "tensorboard_log": "Write `tensorboard: true`, and the logs go into the run's folder.",
    "action_noise": "Give noise_type and noise_std.",
}
_NOT_OPTIONS = {"policy", "env", "seed", "_init_setup_model", *_SET_BY_THE_RUN}
_POLICY_IS_GIVEN = {"observation_space", "action_space", "lr_schedule", "use_sde"}
# These cover the arguments that no class of ours has a rule for.
_BASELINE_RULES: dict[str, Rule] = {
    **dict.fromkeys(("stats_window_size", "policy_delay", "n_delta", "n_eval_episodes"), COUNT),
    **dict.fromkeys(("cg_max_steps", "line_search_max_iter", "sub_sampling_factor"), COUNT),
    "n_top": Number(at_least=1, whole=True, optional=True),
    "delta_std": Number(above=0, schedule=True),
    "cg_damping": Number(at_least=0),
    "line_search_shrinking_factor": FRACTION,
    "top_quantiles_to_drop_per_net": Number(at_least=0, whole=True),
}


def options_for(algorithm: Algorithm) -> dict[str, Option]:
    """Return the options that a config may set."""
    if not algorithm.is_subclass:
        return _library_options(algorithm)
    inherited, (declared, forwards) = _library_options(algorithm.base), _subclass_arguments(algorithm)
    # The annotations of a user's subclass mean what its author wants, so they are not checked.
    own = {name: inherited.get(name, Option(None, Any))._replace(default=each) for name, each in declared.items()}
    return (inherited if forwards else {}) | own


def defaults_of(algorithm: Algorithm) -> dict[str, Any]:
    """Return the defaults that are sure to apply. A subclass's constructor may change those that it does not name."""
    defaults = {name: _plain(option.default) for name, option in options_for(algorithm).items()}
    if algorithm.load_class().__init__ is algorithm.base.load_class().__init__:
        return defaults
    declared = _subclass_arguments(algorithm)[0].items()
    return {name: value for name, value in declared if value is None or type(value) in (bool, int, float, str)}


def _subclass_arguments(algorithm: Algorithm) -> tuple[dict[str, Any], bool]:
    """Return the defaults that the user's constructors declare, and whether they pass other keywords on."""
    declared: dict[str, Any] = {}
    library_classes = algorithm.base.load_class().__mro__
    for cls in algorithm.load_class().__mro__:
        if cls in library_classes:
            break
        if "__init__" in vars(cls):
            found = declared_options([cls]).items()
            declared = {name: option.default for name, option in found if name not in _NOT_OPTIONS} | declared
            if not inspect.getfullargspec(vars(cls)["__init__"]).varkw:
                return declared, False
    return declared, True


@cache
def _library_options(algorithm: Algorithm) -> dict[str, Option]:
    """A baseline takes its rules from a similar class of ours."""
    cls = algorithm.load_class()
    ours = (find_algorithm(algorithm.rules_from).load_class() if algorithm.rules_from else cls)._options()
    names = (inspect.signature(cls).parameters if algorithm.rules_from else ours).keys() - _NOT_OPTIONS
    own = {name: option for name, option in _arguments(cls).items() if option.default is not NO_DEFAULT}
    own |= {name: own[name]._replace(default=value) for name, value in getattr(cls, "_changed_defaults", {}).items()}
    # ValueSAC takes SAC's arguments, with SAC's defaults, without being its subclass.
    options = own | _arguments(SAC) | own
    rules = _BASELINE_RULES | rules_of(ours)
    return {name: option._replace(rule=rules.get(name)) for name, option in options.items() if name in names}


def policy_options_for(algorithm: Algorithm) -> dict[str, Option]:
    """Return the keys that ``policy_kwargs`` may have with the algorithm's own policies."""
    return _policy_options(*algorithm.load_class().policy_aliases.values())


@cache
def _policy_options(*policies: type) -> dict[str, Option]:
    known = {name: option for policy in policies for name, option in _arguments(policy).items()}
    return {name: option for name, option in known.items() if name not in _POLICY_IS_GIVEN}


def _arguments(cls: type) -> dict[str, Option]:
    """Return the arguments of the constructor, and of each constructor that it forwards ``**kwargs`` to."""
    classes = [base for base in cls.__mro__[:-1] if "__init__" in vars(base)]
    ends = (index for index, base in enumerate(classes, 1) if not inspect.getfullargspec(vars(base)["__init__"]).varkw)
    return declared_options(classes[: next(ends, None)])


def checked_options(algorithm: Algorithm, entry: Document) -> dict[str, Any]:
    """Return the entry's options as plain data of the right types, without importing any class that they name."""
    known, options = options_for(algorithm), {}
    for name, value in entry.data.items():
        if name in Settings.model_fields:
            continue
        with located(entry, (name,)):
            if name not in known:
                hint = f" {_SET_BY_THE_RUN[name]}" if name in _SET_BY_THE_RUN else ""
                hint = hint or suggestion(str(name), [*known, *Settings.model_fields])
                raise UsageError(f"{algorithm.name} has no setting {name!r}.{hint}")
            options[name] = _checked(name, value, known[name])
    if options.get("policy_kwargs") and "." not in (entry.data.get("policy") or ""):
        options["policy_kwargs"] = _checked_policy_kwargs(algorithm, entry)
    return options


@contextmanager
def located(document: Document, keys: Keys) -> Iterator[None]:
    """Prefix an error from the block with the file and line of the value under ``keys``."""
    try:
        yield
    except (UsageError, OptionError) as error:
        kind = type(error) if isinstance(error, UsageError) else UsageError
        raise kind(f"{document.place(*keys)}: {error}") from None


def _checked(name: str, value: Any, option: Option) -> Any:
    if option.takes_schedule and isinstance(value, str) and (schedule := read_schedule(name, value)):
        assert isinstance(option.rule, Number)
        check_values({name: option.rule}, {name: schedule(1.0)})
        option.rule.at(name, schedule, 0.0)
        return value
    if (names_a_class(name) and isinstance(value, str)) or value is option.default is None:
        return value
    problem = None
    # Pydantic would take True for 1, and a rule may allow more than the annotation does.
    if not isinstance(value, bool) or option.rule is None:
        try:
            value = _plain(_adapter(option.annotation).validate_python(value))
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
    if any(map(is_too_large, value if isinstance(value, list) else [value])):  # It was written in quotes.
        raise UsageError(f"{name} cannot be read: {TOO_LARGE}.")
    if option.rule is not None:
        check_values({name: option.rule}, {name: value})
    elif problem is not None:
        raise UsageError(f"{name} cannot be {reprlib.repr(value)}. {problem}.")
    return value


def _checked_policy_kwargs(algorithm: Algorithm, entry: Document) -> dict[str, Any]:
    known, checked = policy_options_for(algorithm), {}
    for name, value in entry.data["policy_kwargs"].items():
        with located(entry, ("policy_kwargs", name)):
            if name not in known:
                raise UsageError(
                    f"The policies of {algorithm.name} have no argument {name!r}.{suggestion(name, known)}"
                )
            checked[name] = _checked(name, _read_layers(value) if name == "net_arch" else value, known[name])
            if name == "net_arch":
                _check_layers(checked[name], "vf" if "gae_lambda" in options_for(algorithm.base) else "qf")
    return checked


def _read_layers(net_arch: Any) -> Any:
    """Read ``net_arch`` if it is an expression, and unwrap the ``[dict(pi=..., vf=...)]`` of SB3 before 1.8."""
    try:
        if isinstance(net_arch, str):
            net_arch = parse_expression(net_arch)
        elif isinstance(net_arch, list):
            net_arch = [parse_expression(each) if str(each).startswith("dict(") else each for each in net_arch]
    except ValueError as error:
        raise UsageError(f"net_arch cannot be read: {error}.") from None
    if not (isinstance(net_arch, list) and any(isinstance(each, dict) for each in net_arch)):
        return net_arch
    if len(net_arch) > 1:
        raise UsageError(
            "net_arch cannot mix widths with a dict, since SB3 no longer has shared layers. "
            "Give the actor and the critic all of their layers, as in dict(pi=[64, 32], vf=[64, 32])."
        )
    return net_arch[0]


def _check_layers(net_arch: Any, critic: str) -> None:
    # SB3's on-policy networks take a misspelt part for an absent one, and build it with no hidden layer.
    for part, widths in net_arch.items() if isinstance(net_arch, dict) else [("pi", net_arch)]:
        if part not in ("pi", critic):
            raise UsageError(f"net_arch has no part {part!r}: the actor's is pi, and the critic's {critic}.")
        if any(width < 1 for width in widths or ()):
            raise UsageError(f"The widths in net_arch must be at least 1; got {widths}.")


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    known = Any if annotation is NO_DEFAULT else annotation
    return TypeAdapter(known, config=ConfigDict(arbitrary_types_allowed=True))


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def as_arguments(
    algorithm: Algorithm, options: dict[str, Any], entry: Document, classes: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Turn checked options into the constructor's arguments, by building schedules and importing classes."""
    known, arguments = options_for(algorithm), {}
    for name, value in options.items():
        if known[name].takes_schedule and isinstance(value, str):
            arguments[name] = read_schedule(name, value)
        elif name == "train_freq" and isinstance(value, list):
            arguments[name] = tuple(value)  # type: ignore[assignment]
        else:
            arguments[name] = _with_classes(value, entry, (name,), classes)
    return arguments


def _with_classes(value: Any, entry: Document, keys: Keys, classes: Mapping[str, Any] | None) -> Any:
    if isinstance(value, dict):
        return {key: _with_classes(item, entry, (*keys, key), classes) for key, item in value.items()}
    if isinstance(value, str) and names_a_class(keys[-1]):
        with located(entry, keys):
            return find_class(value, classes)
    return list(value) if isinstance(value, list) else value
