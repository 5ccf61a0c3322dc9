"""Naming and checking the folders of studies, sweeps and reports."""

import hashlib
import re
from pathlib import Path
from typing import Any

from sb3_ext._errors import UsageError

_MAX_NAME_LENGTH = 80


def folder_name(text: str) -> str:
    """Return the text if it is a safe name on every system, or else a cleaned copy that a hash keeps unique."""
    safe = re.sub(r"[^\w=,+.-]+", "_", text, flags=re.ASCII)[:_MAX_NAME_LENGTH].strip("._")
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("-")


def runs_folder(out: str | Path | None) -> Path:
    return Path("runs" if out is None else out).absolute()


def study_folder(out: str | Path | None, study_name: str, definition: dict[str, Any]) -> Path:
    """The id in the folder's name keeps apart the runs of two studies that have the same name."""
    return runs_folder(out) / folder_name(f"{study_name}_{definition['id']}")


def require_folder_or_nothing(path: Path, purpose: str = "keep runs in") -> None:
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not nearest.is_dir():
        raise UsageError(f"Cannot {purpose} {path}: {nearest} is a file.")
