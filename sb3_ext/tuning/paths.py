"""Folder names from users' text."""

import hashlib
import re
from pathlib import Path
from typing import Any

from sb3_ext._errors import UsageError

_LONGEST = 80


def folder_name(text: str) -> str:
    """The text itself if it is safe on any system. Otherwise a likeness, with a hash that keeps it apart."""
    safe = re.sub(r"[^\w=,+.-]+", "_", text, flags=re.ASCII)[:_LONGEST].strip("._")
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("-")


def study_folder(out: str | Path | None, study_name: str, definition: dict[str, Any]) -> Path:
    """The id keeps a study away from the runs of another, or an earlier one, of the same name."""
    return Path("runs" if out is None else out, folder_name(f"{study_name}_{definition['id']}")).absolute()


def require_folder_or_nothing(path: Path) -> None:
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not nearest.is_dir():
        raise UsageError(f"Cannot keep runs in {path}: {nearest} is a file.")
