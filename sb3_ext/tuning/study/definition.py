"""What a study remembers of its purpose, so that all its trials can be compared."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import distribution_to_json
from optuna.study import StudyDirection

from sb3_ext._errors import UsageError, require_known_format, suggestion
from sb3_ext.config.config import HEADER
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.tuning.space.space_files import Space
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.trial_attrs import COUNTED
from sb3_ext.tuning.validation import dotted, leaves

FORMAT_VERSION = 1
KEY = "sb3-ext"
_MAY_DIFFER_BY_MACHINE = ("device", "verbose", "tensorboard", "checkpoint_interval")
_LONGEST_NAME = 480  # Optuna holds 512, and the study of reruns adds to it.


@contextmanager
def without_optuna_notices() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def check_name(name: str) -> None:
    if not name.strip() or len(name) > _LONGEST_NAME or not name.isprintable():
        raise UsageError(f"A study's name must be 1 to {_LONGEST_NAME} printable characters; got {name[:60]!r}.")


def open_study(database: Database, name: str, *, create: bool = False) -> optuna.Study:
    with database.refusing_errors(), without_optuna_notices():
        if create:
            return optuna.create_study(
                storage=database.storage, study_name=name, direction="maximize", load_if_exists=True
            )
        if name not in (names := optuna.get_all_study_names(database.storage)):
            hint = suggestion(name, names) or f" It has: {', '.join(map(repr, names)) or 'none'}."
            raise UsageError(f"{database.shown} has no study {name!r}.{hint}")
        return optuna.load_study(storage=database.storage, study_name=name)


def definition_of(study: optuna.Study) -> dict[str, Any] | None:
    if (definition := study.user_attrs.get(KEY)) is None:
        return None
    match definition:
        case {"format": int(version)}:
            require_known_format(repr(study.study_name), "study", version, FORMAT_VERSION)
            if isinstance(definition.get("kind"), str):
                return dict(definition)
    raise UsageError(f"The attribute {KEY!r} of the study {study.study_name!r} is damaged.")


def agree(
    database: Database,
    study: optuna.Study,
    terms: Mapping[str, Any],
    defaults: Mapping[str, Any] = {},
    changes: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """Record the definition of a new study, or refuse terms that differ from an old one's. Returns the definition.

    :param defaults: further entries for a new study
    :param changes: entries that replace the study's
    """
    name = repr(study.study_name)
    if study.directions != [StudyDirection.MAXIMIZE]:
        aim = "has several objectives" if len(study.directions) > 1 else "minimises"
        raise UsageError(
            f"The study {name} {aim}, and a return is to be maximised. Create it with --direction maximize."
        )
    with database.refusing_errors(), database.locked():
        if (stored := definition_of(study)) is None and study.get_trials(deepcopy=False, states=COUNTED):
            raise UsageError(f"The study {name} holds results that sb3-ext did not score. Choose another --study-name.")
        if stored is not None and (changed := next(_differences(stored, terms), None)):
            raise UsageError(f"The study {name} has other terms: {changed}. Use those, or another --study-name.")
        definition = {**(stored or {"format": FORMAT_VERSION, **defaults, **terms}), **changes}
        if definition != stored:
            study.set_user_attr(KEY, definition)
    return definition


def described(space: Space) -> dict[str, Any]:
    return {name: json.loads(distribution_to_json(each))["attributes"] for name, each in space.distributions.items()}


def _differences(stored: Mapping[str, Any], terms: Mapping[str, Any]) -> Iterator[str]:
    for key, value in terms.items():
        if key == "config":
            yield from (f"in its config, {each}" for each in config_differences(stored[key], value))
        elif key == "space":
            yield from (f"in its search space, {each}" for each in _changes(stored[key], value))
        else:
            yield from _changes({key: stored.get(key)}, {key: value})


def config_differences(then: str, now: str) -> list[str]:
    """What tells two configs' texts apart. An option that only one has is that of another release."""
    if then == now:
        return []
    old, new = _entry(then), _entry(now)
    shared = [name for name in old if name in new and name not in _MAY_DIFFER_BY_MACHINE]
    flat = [
        {dotted(keys): value for keys, value in leaves({name: each[name] for name in shared})} for each in (old, new)
    ]
    return list(_changes(*flat))


def _entry(text: str) -> dict[str, Any]:
    data = parse_document(text, "A stored config").data
    return {"algorithm": data[HEADER]["algorithm"], "env": data[HEADER]["env"], **data[data[HEADER]["env"]]}


def _changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name in {**then, **now}:
        if name not in then or name not in now or then[name] != now[name]:
            old, new = (json.dumps(side[name]) if name in side else "absent" for side in (then, now))
            yield f"{name} is {old}, and here it is {new}"
