"""A run's folder: the paths of its files, and its record in ``run.json``. This module must not import torch."""

import itertools
import json
import re
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from sb3_ext._errors import UsageError
from sb3_ext._files import temp_path_for, write_text

FORMAT_VERSION = 2
"""Only a run that began with a trained model, or that a script saved, is written in format 2."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yml"
        self.checkpoints = path / "checkpoints"
        self.progress = path / "progress.csv"
        self.evaluations = path / "evaluations.csv"
        self.tensorboard = path / "tensorboard"
        self.initial_model = path / "initial_model.zip"

    def model(self, *, best: bool = False) -> Path:
        return self.path / ("best_model.zip" if best else "model.zip")

    def models(self) -> list[Path]:
        return [self.model(), self.model(best=True), self.initial_model]

    def resume_command(self) -> str:
        return f"sb3-ext resume {shlex.quote(str(self.path))}"

    @classmethod
    def is_at(cls, path: Path) -> bool:
        return (path / "run.json").is_file()

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        folder = cls(Path(path))
        if not cls.is_at(folder.path):
            reason = "it has no run.json" if folder.path.is_dir() else "there is no such folder"
            raise UsageError(f"{path} is not a run: {reason}.")
        folder.record()  # This refuses a damaged record, or one in a newer format.
        return folder

    @classmethod
    def create(
        cls, out: Path | None, name: str, write_files: Callable[["RunFolder"], None], record: dict[str, Any]
    ) -> "RunFolder":
        """Create the folder and its first files atomically. Without ``out``, it is the first free ``runs/NAME_N``."""
        stem = re.sub(r"[^\w.-]", "_", name)
        candidates = [out] if out else (Path("runs", f"{stem}_{number}") for number in itertools.count(1))
        draft = cls(temp_path_for((out or Path("runs", stem)).resolve()))
        try:
            draft.path.mkdir(parents=True)
            write_files(draft)
            version = FORMAT_VERSION if record.keys() & {"from", "from_script"} else 1
            draft._write({"format": version, "created": now(), **record})
            return cls(next(path for path in candidates if draft._try_move(path, required=bool(out))))
        except OSError as error:
            raise UsageError(f"Cannot make the run's folder in {draft.path.parent}: {error.strerror}.") from error
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    def _try_move(self, path: Path, *, required: bool) -> bool:
        with suppress(OSError):
            path.resolve().rmdir()  # Windows cannot rename onto a folder even if it is empty.
        try:
            self.path.rename(path.resolve())  # The system refuses if a file or another run is there.
        except OSError:
            if required:
                require_free(path)
            if required or not path.exists():
                raise
            return False
        return True

    def record(self) -> dict[str, Any]:
        from sb3_ext.runs.record import read_record  # It imports Pydantic, which would slow down `--help`.

        return read_record(self.path / "run.json", FORMAT_VERSION)

    def update(self, **changes: Any) -> None:
        self._write({**self.record(), **changes})

    def _write(self, record: dict[str, Any]) -> None:
        write_text(self.path / "run.json", json.dumps(record, indent=2) + "\n")


def file_for(source: Path, name: str, *, best: bool = False) -> Path:
    """Return the default path of what is made from a model: in its folder, or beside its zip and named after that."""
    if source.is_dir():
        return source / (f"best_{name}" if best else name)
    return source.with_name(source.name.removesuffix(".zip") + Path(name).suffix)


def require_free(path: Path) -> None:
    if RunFolder.is_at(path):
        raise UsageError(f"{path} already holds a run, and a run is never overwritten. To continue it, use resume.")
    if path.exists() and (not path.is_dir() or any(path.iterdir()) or path.samefile(".")):
        raise UsageError(f"{path} already exists. A run needs a folder of its own.")


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
