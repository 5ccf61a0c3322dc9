"""Finding every mistake in a config file, without training."""

from functools import partial
from pathlib import Path

import gymnasium

from sb3_ext._errors import UsageError
from sb3_ext.config import env_ids
from sb3_ext.config.config import read_header
from sb3_ext.config.imports import NotInstalledError
from sb3_ext.config.loading import checked_config, entries_of
from sb3_ext.config.options import located
from sb3_ext.config.overrides import parse_values
from sb3_ext.config.registry import Algorithm, AlgorithmSource, find_algorithm
from sb3_ext.config.yaml_io import Document, read_document
from sb3_ext.runs.model_factory import check_buildable


def check_config(path: str | Path, algo: AlgorithmSource | None = None) -> dict[str, list[str]]:
    """Check every entry of a config file, as training would. This imports the modules that the file names.

    :param algo: the algorithm that the file is for; by default the one that a run's config names
    :return: each entry's key, with notes on the envs and modules that it needs and that are not installed here
    :raises UsageError: with a line for each entry that is wrong
    """
    document = read_document(Path(path))
    header = read_header(document)
    if algo is None and header is None:
        raise UsageError(f"{path} does not say which algorithm it is for. Name it with --algo.")
    algorithm = header[0] if algo is None and header else find_algorithm(algo or "")
    notes: dict[str, list[str]] = {}
    mistakes = []
    for key, entry in entries_of(algorithm, document).items():
        notes[key] = []
        for check in (_check_env, partial(_check_entry, algorithm)):
            try:
                check(key, entry)
            except NotInstalledError as error:
                notes[key].append(str(error))
            except UsageError as error:
                mistakes.append(str(error))
    if mistakes or not notes:
        # Entries that share an anchor share its mistakes.
        raise UsageError("\n".join(dict.fromkeys(mistakes)) or f"{path} has no entries.")
    return notes


def _check_env(key: str, entry: Document) -> None:
    if key in ("default", "atari") or env_ids.registered(key) is not None:
        return
    name = env_ids.without_module(key)
    if name != key and "-v" not in name:
        with located(entry, ()):
            env_ids.find_env(key)
        return
    meant = env_ids.closest_spelling(name, [*gymnasium.registry, "default", "atari"])
    if meant is not None and not env_ids.differ_in_version(name, meant):
        raise entry.error((), f"There is no env {name!r}. Did you mean {meant!r}?")
    raise NotInstalledError(f"{entry.place()}: The env {name!r} is not registered here.")


def _check_entry(algorithm: Algorithm, key: str, entry: Document) -> None:
    parse_values(entry)
    (config := checked_config(algorithm, key, entry)).require_storable()
    check_buildable(config)
