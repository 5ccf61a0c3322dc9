"""The files in a sweep's folder, which a sweep writes and a report reads."""

import json
from pathlib import Path

from sb3_ext._errors import UsageError, require_known_format
from sb3_ext.tuning.validation import Versioned, read_stored

FORMAT_VERSION = 1
RECORD, RESULTS = "sweep.json", "results.csv"
COLUMNS = ("algorithm", "env", "variant", "seed", "timesteps", "status", "mean_reward", "std_reward", "run")


class Record(Versioned):
    """The entries of ``sweep.json``."""

    study: str
    episodes: int
    seed: int


def read_record(folder: Path) -> Record | None:
    """Return ``None`` if the folder has no record, and refuse one of a newer format."""
    if not (path := folder / RECORD).exists():
        return None
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is damaged: it must be a JSON object with a number for `format`.") from None
    require_known_format(folder, "sweep", read_stored(Versioned, data, path).format, FORMAT_VERSION)
    return read_stored(Record, data, path)
