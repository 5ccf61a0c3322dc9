"""The format of a sweep's folder, for whoever writes or reads one."""

import json
from pathlib import Path
from typing import Any

from sb3_ext._errors import UsageError, require_known_format

FORMAT_VERSION = 1
RECORD, RESULTS = "sweep.json", "results.csv"
COLUMNS = ("algorithm", "env", "variant", "seed", "timesteps", "status", "mean_reward", "std_reward", "run")


def read_record(folder: Path) -> dict[str, Any] | None:
    """``None`` if the folder has none. A newer format is refused."""
    if not (path := folder / RECORD).exists():
        return None
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = int(record["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    require_known_format(folder, "sweep", version, FORMAT_VERSION)
    return record
