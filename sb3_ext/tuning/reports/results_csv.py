"""Reading ``results.csv``, as a sweep wrote it or as a spreadsheet saved it again."""

import csv
import io
import math
import re
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sb3_ext._errors import UsageError
from sb3_ext.tuning.sweeps.folder_format import COLUMNS

COMPLETE, DIVERGED = "complete", "diverged"
_STATUSES = (COMPLETE, DIVERGED, "failed", "running", "waiting")
_NEEDED = ("algorithm", "env", "variant", "seed", "status", "mean_reward")
_Line = tuple[int, list[str]]


class Method(NamedTuple):
    """An algorithm with one variant of its settings. Each is a row in the report's tables."""

    algorithm: str
    variant: str

    def __str__(self) -> str:
        return f"{self.algorithm}/{self.variant}" if self.variant else self.algorithm


class Result(NamedTuple):
    method: Method
    env: str
    seed: int
    timesteps: int | None
    status: str
    score: float | None
    """It is ``-inf`` if the run diverged, since any number could be too high, and ``None`` if it has no result."""
    run: str


def read_results(path: Path) -> list[Result]:
    text = _read_text(path)
    delimiter, header_line, header = _find_header(path, text)
    rows = [
        (number, cells)
        for number, cells in _lines(path, text, delimiter, strict=True)  # Otherwise an open quote would hide rows.
        if number > header_line and _column_names(cells) != header  # Concatenated files repeat the header.
    ]
    if not rows:
        raise UsageError(f"{path}, line {header_line}: there are no runs below the header.")
    # With semicolons between cells, commas may mark decimals. One such score decides it for the whole file.
    column = header.index("mean_reward")
    has_decimal_commas = delimiter == ";" and any("," in cells[column] for _, cells in rows if len(cells) > column)
    results, first_lines = [], dict[tuple[Method, str, int], int]()
    for number, cells in rows:
        try:
            results.append(result := _parse_row(_cells_by_column(header, cells), has_decimal_commas))
            if (first := first_lines.setdefault((result.method, result.env, result.seed), number)) != number:
                raise UsageError(f"seed {result.seed} of {result.method} on {result.env} is also on line {first}.")
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    return results


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text. Save the file as CSV UTF-8.") from None


def _lines(path: Path, text: str, delimiter: str, *, strict: bool = False) -> Iterator[_Line]:
    """Yield the rows that are not blank, each with the number of its first line."""
    reader, number = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {number}: this is not CSV: {error}. Check its quotes.") from None


def _column_names(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff").lower().replace(" ", "_") for cell in cells]


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Find the delimiter and the line that give the most of the needed columns, since a title may come first."""
    top = "\n".join(text.split("\n")[:50])
    candidates = [(each, number, _column_names(cells)) for each in ",;\t" for number, cells in _lines(path, top, each)]
    if not candidates:
        raise UsageError(f"{path} is empty.")
    delimiter, number, header = max(candidates, key=lambda each: len(set(each[2]).intersection(_NEEDED)))
    if missing := [name for name in _NEEDED if name not in header]:
        raise UsageError(
            f"{path}, line {number}: the header lacks {', '.join(missing)}. Is this a sweep's results.csv?"
        )
    if repeated := [name for name in COLUMNS if header.count(name) > 1]:
        raise UsageError(f"{path}, line {number}: there are two columns named {repeated[0]}.")
    return delimiter, number, header


def _cells_by_column(header: list[str], cells: list[str]) -> dict[str, str]:
    # Some programs omit empty cells at the end of a row. A complete run has none, so its short row was cut off.
    row = dict.fromkeys(COLUMNS, "") | dict(zip(header, cells, strict=False))
    is_cut = row["status"].lower() in (COMPLETE, "") and any(name in COLUMNS for name in header[len(cells) :])
    if is_cut or any(cells[len(header) :]):
        raise UsageError(f"the header has {len(header)} cells, and this row has {len(cells)}.")
    return row


def _parse_row(row: dict[str, str], has_decimal_commas: bool) -> Result:
    for name in ("algorithm", "env"):
        if not row[name]:
            raise UsageError(f"{name} is empty.")
    if (status := row["status"].lower()) not in _STATUSES:
        raise UsageError(f"status must be one of {', '.join(_STATUSES)}; got {reprlib.repr(row['status'])}.")
    score = -math.inf if status == DIVERGED else None
    if status == COMPLETE:
        score = _number(row, "mean_reward", has_decimal_commas)
    seed = _whole_number(row, "seed", has_decimal_commas)
    timesteps = _whole_number(row, "timesteps", has_decimal_commas) if row["timesteps"] else None
    return Result(Method(row["algorithm"], row["variant"]), row["env"], seed, timesteps, status, score, row["run"])


def _number(row: dict[str, str], name: str, has_decimal_commas: bool) -> float:
    mark, example = (",", "-1234,5") if has_decimal_commas else (r"\.", "-1234.5")
    text = row[name].replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(rf"[-+]?(\d+({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?", text):
        number = float(text.replace(",", "."))
        if math.isfinite(number):
            return number
    raise UsageError(f"{name} must be a finite number, written like {example}; got {reprlib.repr(row[name])}.")


def _whole_number(row: dict[str, str], name: str, has_decimal_commas: bool) -> int:
    # 20.000 may be twenty or twenty thousand.
    if not re.fullmatch(r"\d+[.,]\d{3}", row[name]):
        with suppress(UsageError):
            if (number := _number(row, name, has_decimal_commas)) >= 0 and number.is_integer():
                return int(number)
    raise UsageError(f"{name} must be a whole number without separators; got {reprlib.repr(row[name])}.")
