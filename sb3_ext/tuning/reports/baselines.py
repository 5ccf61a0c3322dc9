"""Which contender is measured against which."""

import re

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.tuning.reports.results_csv import Contender

# A sweep joins a variant's name and its options by commas, and an option's value may hold commas of its own.
_BEFORE_AN_OPTION = re.compile(r",(?=[\w.]+=)")


def pair_with_baselines(contenders: list[Contender], name: str | None) -> dict[Contender, Contender]:
    """Each contender that the name does not pick gets the most similar of those that it does."""
    baselines = _default(contenders) if name is None else _named(contenders, name)
    pairs = {each: _most_like(each, baselines) for each in contenders if each not in baselines}
    if not pairs and len(contenders) > 1:
        raise UsageError(f"The baseline {name!r} names every row of the sweep. Choose one, such as '{contenders[0]}'.")
    return pairs


def _parts(contender: Contender) -> list[str]:
    return _BEFORE_AN_OPTION.split(contender.variant)


def _with_part(contenders: list[Contender], part: str) -> list[Contender]:
    return [each for each in contenders if part in _parts(each)]


def _most_like(contender: Contender, baselines: list[Contender]) -> Contender:
    def differences(other: Contender) -> tuple[bool, int]:
        return other.algorithm != contender.algorithm, len({*_parts(other)} ^ {*_parts(contender)})

    return min(baselines, key=differences)


def _default(contenders: list[Contender]) -> list[Contender]:
    groups = (_with_part(contenders, part) for part in _parts(contenders[0]))
    return next((group for group in groups if group != contenders), contenders[:1])


def _named(contenders: list[Contender], name: str) -> list[Contender]:
    found = (
        [each for each in contenders if str(each) == name]
        or [each for each in contenders if each.variant == name]
        or _with_part(contenders, name)
        or [each for each in contenders if each.algorithm == name]
    )
    if not found:
        hint = suggestion(name, [word for each in contenders for word in (*each, str(each), *_parts(each))])
        raise UsageError(f"The sweep has no baseline {name!r}.{hint} It has: {', '.join(map(str, contenders))}.")
    return found
