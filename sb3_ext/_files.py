"""Atomic file writes, and a lock that lets only one process write to a folder."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sb3_ext._errors import UsageError


@contextmanager
def atomic_write(path: Path) -> Iterator[io.BufferedWriter]:
    """Yield a stream whose content atomically replaces ``path`` if the block ends without an error."""
    path = path.resolve()  # Write through a symbolic link, as `open` would.
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    temporary = temp_path_for(path)
    try:
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace the file atomically, and create its folder if that is missing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as stream:
        stream.write(text.encode())


def temp_path_for(path: Path) -> Path:
    """Return a hidden temporary path beside ``path``, so that renaming it to ``path`` is atomic."""
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.part")


def remove_temp_files(folder: Path) -> None:
    """Delete the temporary files that a killed process left. Call this only while holding ``lock_folder``."""
    for temporary in folder.glob(f".*.{'[0-9a-f]' * 8}.part"):
        temporary.unlink()


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Keep other writers out of a folder. The operating system releases the lock even if the process is killed."""
    from filelock import FileLock, Timeout  # It imports asyncio, which is slow.

    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"{folder} is in use: another process is training there.") from None
    try:
        yield
    finally:
        lock.release()
