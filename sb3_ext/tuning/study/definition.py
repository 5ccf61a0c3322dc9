"""Opening a study, and checking its stored definition, which keeps all of its trials comparable."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, Literal

import optuna
from optuna.study import StudyDirection
from optuna.trial import TrialState
from pydantic import NonNegativeInt, PositiveInt

from sb3_ext._errors import UsageError, require_known_format, suggestion
from sb3_ext._options import later_defaults
from sb3_ext.config.arrays import REFERENCE
from sb3_ext.config.config import HEADER, read_header
from sb3_ext.config.nested_keys import flatten
from sb3_ext.config.settings import LATER_SETTINGS
from sb3_ext.config.user_code import as_in_any_process, is_same_path
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.trial_attrs import COUNTED
from sb3_ext.tuning.study.trial_queue import TrialQueue
from sb3_ext.tuning.validation import Versioned, read_stored

FORMAT_VERSION = 2
"""Only a study with a metric other than the return is written in format 2."""
KEY = "sb3-ext"
_MAY_DIFFER_BY_MACHINE = ("device", "verbose", "tensorboard", "checkpoint_interval", "vec_env")
_NAMES = ("algorithm", "env")
_MAX_NAME_LENGTH = 480  # Optuna allows 512 characters, and the study of reruns adds a suffix.


class _Definition(Versioned):
    kind: Literal["search", "sweep", "reruns"]


class _Sweep(_Definition):
    episodes: PositiveInt


class _Search(_Sweep):
    id: str
    algorithm: str
    env: str
    config: str
    space: dict[str, Any]
    timesteps: PositiveInt
    seed: NonNegativeInt
    seeds: PositiveInt
    sampler: Literal["tpe", "gp", "random"]
    pruner: Literal["median", "hyperband", "none"]
    metric: str | None = None
    runs: str | None = None


_KINDS: dict[str, type[_Definition]] = {"search": _Search, "sweep": _Sweep, "reruns": _Definition}


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def check_study_name(name: str) -> None:
    if not name.strip() or len(name) > _MAX_NAME_LENGTH or not name.isprintable():
        raise UsageError(f"A study's name must be 1 to {_MAX_NAME_LENGTH} printable characters; got {name[:60]!r}.")


def open_study(database: Database, name: str, *, create: bool = False) -> optuna.Study:
    def attempt() -> optuna.Study:
        if create:
            return optuna.create_study(
                storage=database.storage, study_name=name, direction="maximize", load_if_exists=True
            )
        if name not in (names := optuna.get_all_study_names(database.storage)):
            hint = suggestion(name, names) or f" It has: {', '.join(map(repr, names)) or 'none'}."
            raise UsageError(f"{database.name} has no study {name!r}.{hint}")
        return optuna.load_study(storage=database.storage, study_name=name)

    with quiet_optuna():
        return database.before_work(attempt)


@contextmanager
def open_queue(storage: str, name: str, *, create: bool = False, is_known: bool = False) -> Iterator[TrialQueue]:
    with closing(Database(storage, create=create, is_known=is_known)) as database:
        yield TrialQueue(database, open_study(database, name, create=create))


def definition_of(study: optuna.Study) -> dict[str, Any] | None:
    if (definition := study.user_attrs.get(KEY)) is None:
        return None
    source = f"The attribute {KEY!r} of the study {study.study_name!r}"
    require_known_format(
        repr(study.study_name), "study", read_stored(Versioned, definition, source).format, FORMAT_VERSION
    )
    read_stored(_KINDS[read_stored(_Definition, definition, source).kind], definition, source)
    return dict(definition)


def ensure_definition(
    queue: TrialQueue, required: Mapping[str, Any], defaults: Mapping[str, Any] = {}, changes: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """Store the definition of a new study, or refuse one that differs from the stored one. Return the definition.

    :param required: entries that must be the same in every command that uses the study
    :param defaults: further entries for a new study
    :param changes: entries that replace the stored ones
    """
    database, study, name = queue.database, queue.study, repr(queue.study.study_name)
    if study.directions != [StudyDirection.MAXIMIZE]:
        aim = "has several objectives" if len(study.directions) > 1 else "minimises"
        raise UsageError(
            f"The study {name} {aim}, and a return is to be maximised. Create it with --direction maximize."
        )

    @database.locked()
    def attempt() -> dict[str, Any]:
        if (stored := definition_of(study)) is None and study.get_trials(deepcopy=False, states=COUNTED):
            raise UsageError(f"The study {name} holds results that sb3-ext did not score. Choose another --study-name.")
        if stored is not None and (changed := next(_differences(stored, required), None)):
            # A study in which every trial failed has nothing to compare, and its terms may be the very cause.
            if {trial.state for trial in study.get_trials(deepcopy=False)} != {TrialState.FAIL}:
                raise UsageError(f"The study {name} has other terms: {changed}. Use those, or another --study-name.")
            stored = None
        given = {key: value for key, value in required.items() if value is not None}
        version = FORMAT_VERSION if "metric" in given else 1
        definition = {**(stored or {"format": version, **defaults, **given}), **changes}
        if definition != stored:
            study.set_user_attr(KEY, definition)
        return definition

    return database.before_work(attempt)


def _differences(stored: Mapping[str, Any], required: Mapping[str, Any]) -> Iterator[str]:
    for key, value in required.items():
        if key == "config":
            yield from (f"in its config, {each}" for each in config_differences(stored[key], value))
        elif key == "space":
            yield from (f"in its search space, {each}" for each in _changes(stored[key], value))
        elif key not in _NAMES or not is_same_path(stored.get(key, ""), value):
            yield from _changes({key: stored.get(key)}, {key: value})


def config_differences(then: str, now: str) -> list[str]:
    """Describe how two configs differ. An option that only one has is from another release, and counts only if on."""
    if then == now:
        return []
    old, new = (LATER_SETTINGS | _entry(as_in_any_process(text)) for text in (then, now))
    old |= {key: new[key] for key in _NAMES if is_same_path(old[key], new[key])}
    if new.keys() - old.keys():
        from sb3_ext.config.options import options_for  # It imports torch, which reading a study does not need.

        old = later_defaults(options_for(read_header(parse_document(now, "A config"))[0].base)) | old  # type: ignore[index]
    shared = [name for name in old if name in new and name not in _MAY_DIFFER_BY_MACHINE]
    values = (flatten({name: each[name] for name in shared}, [REFERENCE]) for each in (old, new))
    return list(_changes(*({name: value for name, value in each.items() if value != {}} for each in values)))


def _entry(text: str) -> dict[str, Any]:
    data = parse_document(text, "A stored config").data
    try:
        return {"algorithm": data[HEADER]["algorithm"], "env": data[HEADER]["env"], **data[data[HEADER]["env"]]}
    except (KeyError, TypeError):
        raise UsageError("A stored config is damaged: it lacks its algorithm, its env or their settings.") from None


def _changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name in {**then, **now}:
        if name not in then or name not in now or then[name] != now[name]:
            old, new = (json.dumps(side[name]) if name in side else "absent" for side in (then, now))
            yield f"{name} is {old}, and here it is {new}"
