"""The files in a sweep's folder, which a sweep writes and a report reads."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sb3_ext._errors import UsageError, require_known_format

FORMAT_VERSION = 1
RECORD, RESULTS = "sweep.json", "results.csv"
COLUMNS = ("algorithm", "env", "variant", "seed", "timesteps", "status", "mean_reward", "std_reward", "run")


class Record(BaseModel):
    """The entries of ``sweep.json`` that are read back."""

    format: int
    study: Any = None


def read_record(folder: Path) -> Record | None:
    """Return ``None`` if the folder has no record, and refuse one of a newer format."""
    if not (path := folder / RECORD).exists():
        return None
    try:
        record = Record.model_validate(json.loads(path.read_bytes()))
    except ValueError:
        raise UsageError(f"{path} is damaged: it must be a JSON object with a number for `format`.") from None
    require_known_format(folder, "sweep", record.format, FORMAT_VERSION)
    return record
