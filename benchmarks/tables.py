"""Printing results as they come."""

import re
from collections.abc import Iterator
from statistics import median

from benchmarks.processor import processor_name

Rows = Iterator[list[str]]
"""The heading first."""


def print_table(title: str, rows: Rows) -> None:
    heading = next(rows)
    print(f"\n## {title}\n\nThis machine's CPU: {processor_name()}\n")
    print(f"| {' | '.join(heading)} |\n|{'---|' * len(heading)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def with_minus_signs(figures: str) -> str:
    """Negative numbers as the manual writes them."""
    return re.sub(r"-(?=\d)", "\N{MINUS SIGN}", figures)


def rate(microseconds: list[float] | None) -> str:
    """Steps a second in the median round."""
    return f"{1e6 / median(microseconds):,.0f}" if microseconds else ""


def ratio(slow: list[float] | None, fast: list[float] | None) -> str:
    """The median of the rounds' ratios, and their range."""
    if not slow or not fast:
        return ""
    ratios = [one / other for one, other in zip(slow, fast, strict=True)]
    digits = 1 if median(ratios) >= 3 else 2
    return f"{median(ratios):.{digits}f} ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"
