"""Writing a file so that a reader finds the old content or the new, and never a part."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[io.BufferedWriter]:
    """A stream whose content takes the place of ``path`` once the block ends without an error."""
    path = path.resolve()  # Write through a symbolic link, as `open` would.
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.part")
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
