"""Choosing the baseline that each method is compared with."""

import re

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.tuning.reports.results_csv import Method

# A sweep joins a variant's name and its options by commas, and an option's value may hold commas of its own.
_BEFORE_AN_OPTION = re.compile(r",(?=[\w.]+=)")


def pair_with_baselines(methods: list[Method], name: str | None) -> dict[Method, Method]:
    """Take the methods that ``name`` selects as baselines, and pair each other method with the most similar one."""
    baselines = _default(methods) if name is None else _named(methods, name)
    pairs = {each: _most_like(each, baselines) for each in methods if each not in baselines}
    if not pairs and len(methods) > 1:
        raise UsageError(f"The baseline {name!r} names every row of the sweep. Choose one, such as '{methods[0]}'.")
    return pairs


def _parts(method: Method) -> list[str]:
    return _BEFORE_AN_OPTION.split(method.variant)


def _with_part(methods: list[Method], part: str) -> list[Method]:
    return [each for each in methods if part in _parts(each)]


def _most_like(method: Method, baselines: list[Method]) -> Method:
    def differences(other: Method) -> tuple[bool, int]:
        return other.algorithm != method.algorithm, len({*_parts(other)} ^ {*_parts(method)})

    return min(baselines, key=differences)


def _default(methods: list[Method]) -> list[Method]:
    groups = (_with_part(methods, part) for part in _parts(methods[0]))
    return next((group for group in groups if group != methods), methods[:1])


def _named(methods: list[Method], name: str) -> list[Method]:
    found = (
        [each for each in methods if str(each) == name]
        or [each for each in methods if each.variant == name]
        or _with_part(methods, name)
        or [each for each in methods if each.algorithm == name]
    )
    if not found:
        hint = suggestion(name, [word for each in methods for word in (*each, str(each), *_parts(each))])
        raise UsageError(f"The sweep has no baseline {name!r}.{hint} It has: {', '.join(map(str, methods))}.")
    return found
