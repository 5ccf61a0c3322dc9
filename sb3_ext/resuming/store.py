"""A folder of checkpoints. Each is one zip, written atomically, whose checksums show any damage."""

import io
import json
import logging
import pickle
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_ext._errors import require_known_format
from sb3_ext._files import atomic_write, remove_temp_files
from sb3_ext.functional.observations import named_parts

FORMAT_VERSION = 1
_KEPT = 2  # The second newest is used if the newest is damaged.
_CHUNK = 1 << 24
_RING_ARRAYS = (
    "observations",
    "next_observations",
    "actions",
    "rewards",
    "dones",
    "timeouts",
    "_masks",
    "states",
    "ages",
)
# What zipfile raises depends on which byte is wrong.
_DAMAGE_ERRORS = (zipfile.BadZipFile, KeyError, EOFError, NotImplementedError, RuntimeError, UnicodeError, OSError)

logger = logging.getLogger("sb3_ext")


class Checkpoint(NamedTuple):
    header: dict[str, Any]
    state: dict[str, Any]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Return the paths of the checkpoints, oldest first."""
        matches = ((re.fullmatch(r"step-(\d+)\.ckpt", path.name), path) for path in self.folder.glob("*.ckpt"))
        return [path for _, path in sorted((int(match[1]), path) for match, path in matches if match)]

    def write(self, checkpoint: Checkpoint) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"step-{checkpoint.header['timesteps']}.ckpt"
        with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("header.json", json.dumps({"format": FORMAT_VERSION, **checkpoint.header}, indent=1))
            pickler = _Pickler(pickled := io.BytesIO(), checkpoint.state.get("replay"))
            pickler.dump(checkpoint.state)
            archive.writestr("state.pkl", pickled.getvalue())
            for name, rows in pickler.rows.items():
                with archive.open(name, "w", force_zip64=True) as member:
                    member.write(rows.reshape(-1).view(np.uint8).data)
        for old in self.paths()[:-_KEPT]:
            old.unlink()

    def newest(self) -> Checkpoint | None:
        """Return the newest intact checkpoint. Damaged ones are renamed, so that they do not count as kept."""
        remove_temp_files(self.folder)
        for path in reversed(self.paths()):
            with path.open("rb") as stream:  # This is outside the `try`, since an unreadable file is not damaged.
                try:
                    return _read(zipfile.ZipFile(stream), path)
                except _DAMAGE_ERRORS as error:
                    logger.warning("%s is damaged (%s), so it is set aside.", path, error)
            path.replace(path.with_suffix(".damaged"))
        return None


def _read(archive: zipfile.ZipFile, path: Path) -> Checkpoint:
    header: Any = None
    with suppress(ValueError):
        header = json.loads(archive.read("header.json"))
    match header:
        case {"format": int(version)}:
            require_known_format(path, "checkpoint", version, FORMAT_VERSION)
    match header:
        case {"format": int(), "timesteps": int(), "finished": bool(), "settings": dict(), "conditions": dict()}:
            return Checkpoint(header, _Unpickler(archive).load())
    raise zipfile.BadZipFile("header.json must give format, timesteps, finished, settings and conditions")


class _Pickler(pickle.Pickler):
    """Leaves a replay buffer's arrays out, so that only their filled rows are stored, and never copied."""

    def __init__(self, stream: io.BytesIO, replay: Any) -> None:
        super().__init__(stream, protocol=5)
        self.rows: dict[str, np.ndarray] = {}
        self._references: dict[int, tuple[Any, ...]] = {}
        for name in _RING_ARRAYS:
            for _, array in named_parts(getattr(replay, name, {})):
                if type(array) is np.ndarray and array.flags.c_contiguous and not array.dtype.hasobject:
                    member = f"replay/{len(self.rows)}"
                    # With `optimize_memory_usage`, the row at `pos` already holds the next observation.
                    rows = self.rows[member] = array if replay.full else array[: replay.pos + 1]
                    self._references[id(array)] = (member, array.shape, array.dtype.str, len(rows))

    def persistent_id(self, obj: Any) -> tuple[Any, ...] | None:
        return self._references.get(id(obj))


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(io.BytesIO(archive.read("state.pkl")))
        self._archive = archive

    def persistent_load(self, pid: Any) -> np.ndarray:
        name, shape, dtype, filled = pid
        array = np.zeros(shape, dtype)
        target = array[:filled].reshape(-1).view(np.uint8)
        with self._archive.open(name) as member:
            for start in range(0, len(target), _CHUNK):
                chunk = target[start : start + _CHUNK]
                if member.readinto(chunk.data) != len(chunk):  # type: ignore[attr-defined]
                    raise EOFError(f"{name} is too short")
        return array
