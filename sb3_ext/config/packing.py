"""Sending a config to another process, together with what it names of the user's script or notebook."""

import io
import pickle
from collections.abc import Iterator
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sb3_ext._errors import UsageError
from sb3_ext.config.user_code import SCRIPT_PATH, install, is_local, lookup


class _TextCollector(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.texts: set[str] = set()

    def persistent_id(self, value: Any) -> None:
        if type(value) is str:
            self.texts.add(value)


def pack(value: Any, *, runs_script: bool = False) -> bytes:
    """Pickle the value together with what it names of the user's script or notebook, and the envs registered there.

    :param runs_script: the receiver imports the script, and so has its own copy of what cannot be pickled
    """
    (pickler := _TextCollector(stream := io.BytesIO())).dump(value)
    named = {}
    for name, found in _named_by(pickler.texts):
        try:
            named[name] = cloudpickle.dumps(found)
        except Exception as error:
            if is_local(name) or not runs_script:
                raise UsageError(
                    f"{name.rpartition(':')[2]} cannot be sent to another process: {error}. Define it in a module that "
                    "can be imported, or open its files and connections in its constructor."
                ) from error
    return pickle.dumps((named, stream.getvalue()))


def _named_by(texts: set[str]) -> Iterator[tuple[str, Any]]:
    specs = {text: gymnasium.registry[text] for text in texts & gymnasium.registry.keys()}
    for text in texts | {spec.entry_point for spec in specs.values() if isinstance(spec.entry_point, str)}:
        if (match := SCRIPT_PATH.fullmatch(text)) and (found := lookup(path := f"{match[1]}:{match[2]}")) is not None:
            yield path, found
    yield from specs.items()  # These come last, since an entry point may be one of the others.


def unpack(content: bytes) -> Any:
    named, value = pickle.loads(content)
    for name, pickled in named.items():
        if not isinstance(found := pickle.loads(pickled), EnvSpec):
            install(name, found)
            continue
        if isinstance(found.entry_point, str):
            load_env_creator(found.entry_point)  # Its package may register it, and would warn if it came second.
        gymnasium.registry.setdefault(name, found)
    return pickle.loads(value)
