"""Writing files so that a reader finds the old content or the new, never a part, and one process writes at a time."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sb3_ext._errors import UsageError


@contextmanager
def replacing(path: Path) -> Iterator[io.BufferedWriter]:
    """A stream whose content takes the place of ``path`` once the block ends without an error."""
    path = path.resolve()  # Write through a symbolic link, as `open` would.
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    draft = draft_of(path)
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def draft_of(path: Path) -> Path:
    """A hidden name beside ``path``, from which a rename is atomic."""
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.part")


def remove_drafts(folder: Path) -> None:
    """Clear away what a killed writer left. Only whoever has the folder ``exclusively`` may."""
    for draft in folder.glob(f".*.{'[0-9a-f]' * 8}.part"):
        draft.unlink()


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Keep other writers out of a folder. The system ends the lock with the process, however that dies."""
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
