"""Keeping the author's secrets, and details of their machine, out of a bundle."""

import base64
import io
import json
import logging
import pickle
import re
import socket
import zipfile
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from sb3_ext._errors import UsageError

_LOCAL_SETTINGS = ("device", "verbose", "tensorboard", "checkpoint_interval", "demonstrations", "vec_env")
_PICKLED = ":serialized:"
_SECRET_KEY = re.compile(
    r"(^|[_.-]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:token|password|passwd|secrets?|(api|access|secret|private)[_-]?key|auth|credentials?|host|hostname)$"
)
_PATTERNS = {
    "a token": r"\bhf_[A-Za-z0-9]{16,}",
    "a URL": r"\w://",
    "a local path": r"""^~|(^|[\s=:,'"(])(/[^\s/]+/|[A-Za-z]:[\\/])""",
    "a network address": r"\b\d{1,3}(\.\d{1,3}){3}\b|\w@\w[\w-]*[.:]\w|^[A-Za-z][\w.-]*:\d{4,5}$",
}

logger = logging.getLogger("sb3_ext")


def remove_private_settings(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop the settings that concern only this machine from a config entry. Raise if the rest has private data."""
    entry = {key: value for key, value in entry.items() if key not in _LOCAL_SETTINGS}
    entry["monitor_kwargs"] = {key: each for key, each in entry.get("monitor_kwargs", {}).items() if key != "filename"}
    callbacks, entry["callback"] = entry.get("callback", []), []
    for call in callbacks:
        if finding := next(_find_private_data(call, ()), None):
            logger.warning("A callback is left out of the published config: %s.", finding)
        else:
            entry["callback"].append(call)
    if finding := next(_find_private_data(entry, ()), None):
        raise UsageError(
            f"Nothing was published, because {finding}. Give a relative path, or let your class read the value from "
            "an environment variable. For a run, change its config.yml."
        )
    return entry


def _find_private_data(value: Any, keys: tuple[str, ...]) -> Iterator[str]:
    """Say where private data is, and of what kind. The value itself is left out, since messages end up in logs."""
    if isinstance(value, dict):
        for key, item in value.items():
            if keys and (kind := _private_kind((), str(key))):
                yield f"{'.'.join(keys)} holds {kind}"
                continue
            yield from _find_private_data(item, (*keys, str(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _find_private_data(item, keys)
    elif isinstance(value, str) and (kind := _private_kind(keys, value)):
        yield f"{'.'.join(keys)} holds {kind}"


def _private_kind(keys: tuple[str, ...], text: str) -> str | None:
    if found := next((kind for kind, pattern in _PATTERNS.items() if re.search(pattern, text)), None):
        return found
    if PureWindowsPath(text).root:  # This also finds the root of a POSIX path.
        return "a local path"
    # A short host name, such as "auto" or "mean", may well be an option's value by chance.
    if len(host := socket.gethostname()) > 5 and re.search(rf"(?<![\w.-]){re.escape(host)}(?![\w-])", text):
        return "this machine's name"
    names = (key for key in keys if "." not in key or key == keys[-1])  # Other dotted keys are class paths.
    return "a secret or a host" if text and any(map(_SECRET_KEY.search, names)) else None


def anonymized_zip(model: Any) -> bytes | None:
    """Return the model's SB3 zip without details of this machine, or ``None`` if it uses a locally defined class."""
    model.save(content := io.BytesIO(), exclude=["demonstrations"])
    with zipfile.ZipFile(content) as saved, zipfile.ZipFile(cleaned := io.BytesIO(), "w") as archive:
        members = {name: saved.read(name) for name in saved.namelist()}
        try:
            data = {name: _anonymize(model, name, entry) for name, entry in json.loads(members["data"]).items()}
        except (pickle.PicklingError, AttributeError):
            return None
        members["data"] = json.dumps(data, indent=4).encode()
        members["system_info.txt"] = re.sub(rb"- OS:.*\n", b"", members["system_info.txt"])
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member)
    return cleaned.getvalue()


def _anonymize(model: Any, name: str, entry: Any) -> Any:
    if not (isinstance(entry, dict) and _PICKLED in entry):
        return entry
    pickled = base64.b64decode(entry[_PICKLED])
    # cloudpickle stores a script's class whole, with the script's path and globals. pickle stores only its name.
    if b"cloudpickle" in pickled:
        pickled = pickle.dumps(getattr(model, name))
    # SB3 also lists the object's attributes for people to read, and those of a user's class can be anything.
    readable = {key: entry[key] for key in (":type:", "__module__") if key in entry}
    return readable | {_PICKLED: base64.b64encode(pickled).decode()}
