"""Printing results as they come."""

from collections.abc import Iterator

Rows = Iterator[list[str]]
"""The heading first."""


def print_table(title: str, rows: Rows) -> None:
    heading = next(rows)
    print(f"\n## {title}\n\n| {' | '.join(heading)} |\n|{'---|' * len(heading)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
