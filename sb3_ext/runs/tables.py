"""CSV logs that grow by a row at a time, and can be cut back to a checkpoint. This module must not import torch."""

import csv
import io
from pathlib import Path
from typing import Any

from sb3_ext._files import atomic_write

STEPS = "timesteps"


def read_rows(path: Path) -> list[dict[str, str]]:
    """Read a log's rows, leaving out a last line that a kill or a power cut left unfinished."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    whole = text.partition("\0")[0].rpartition("\n")[0]
    rows = csv.DictReader(io.StringIO(whole), restval="")
    return [row for row in rows if (row.get(STEPS) or "").isdigit() and None not in row]


class Table:
    def __init__(self, path: Path, up_to: int) -> None:
        """Open the file for appending, and drop its rows from after ``up_to`` steps."""
        self._path = path
        rows = [row for row in read_rows(path) if int(row[STEPS]) <= up_to]
        self._columns = dict.fromkeys(rows[0] if rows else [STEPS])
        self._rewrite(rows)

    def add(self, steps: int, values: dict[str, Any]) -> None:
        if not values.keys() <= self._columns.keys():
            self.close()
            self._columns |= dict.fromkeys(sorted(values))
            self._rewrite(read_rows(self._path))
        self._writer.writerow({**values, STEPS: steps})
        self._file.flush()

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        writer = csv.DictWriter(text := io.StringIO(), list(self._columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        with atomic_write(self._path) as stream:
            stream.write(text.getvalue().encode())
        self._file = self._path.open("a", encoding="utf-8", newline="")
        self._writer = csv.DictWriter(self._file, list(self._columns), lineterminator="\n")

    def close(self) -> None:
        self._file.close()
