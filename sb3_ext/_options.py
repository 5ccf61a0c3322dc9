"""What an option may be, and the errors for one that is misspelt or impossible."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np

from sb3_ext._errors import OptionError, suggestion


class Rule(Protocol):
    """The values that an option may take. ``str(rule)`` says which, to follow "must be"."""

    def allows(self, value: Any) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class Number:
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    whole: bool = False
    infinite: bool = False
    optional: bool = False
    schedule: bool = False

    def allows(self, value: Any) -> bool:
        if value is None:
            return self.optional
        if callable(value):
            return self.schedule
        if isinstance(value, bool) or not isinstance(value, Integral if self.whole else Real):
            return False
        number = float(value)
        return (
            (math.isfinite(number) or (self.infinite and number > 0))
            and (self.above is None or number > self.above)
            and (self.at_least is None or number >= self.at_least)
            and (self.below is None or number < self.below)
            and (self.at_most is None or number <= self.at_most)
        )

    def __str__(self) -> str:
        limits = {"above": self.above, "of at least": self.at_least, "below": self.below, "at most": self.at_most}
        bounds = " and ".join(f"{words} {limit:g}" for words, limit in limits.items() if limit is not None)
        number = f"{'a whole number' if self.whole else 'a number'} {bounds}".strip()
        return ", or ".join([number, *["a schedule"] * self.schedule, *["None"] * self.optional])

    def at(self, name: str, value: float | Callable[[float], float], progress_remaining: float) -> float:
        """The option's value now. A schedule is held to the limits too, but may run down to the lower one."""
        if not callable(value):
            return float(value)
        number = float(value(progress_remaining))
        if not self.allows(number) and number != self.above:
            raise OptionError(f"{name} must be {self}; its schedule gave {number} at progress {progress_remaining:g}.")
        return number


class Flag:
    def allows(self, value: Any) -> bool:
        return isinstance(value, Integral | np.bool_) and value in (0, 1)

    def __str__(self) -> str:
        return "True or False"


class Choice:
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def allows(self, value: Any) -> bool:
        return isinstance(value, str) and value in self.choices

    def __str__(self) -> str:
        return " or ".join(map(repr, self.choices))


FRACTION = Number(at_least=0, at_most=1)
COUNT = Number(at_least=1, whole=True)
RATE = Number(at_least=0, schedule=True)


def check_values(rules: Mapping[str, Rule], options: Mapping[str, Any]) -> None:
    """Refuse the first option that its rule does not allow."""
    for name, rule in rules.items():
        if name in options and not rule.allows(options[name]):
            raise OptionError(f"{name} must be {rule}; got {options[name]!r}.")


def check_names(caller: str, names: Iterable[str], known: Collection[str], tolerated: Collection[str] = ()) -> None:
    """Refuse a keyword that ``caller`` does not take, as Python would, but with the ones that it does."""
    for name in names:
        if name not in known and name not in tolerated:
            listed = sorted(option for option in known if not option.startswith("_"))
            raise TypeError(
                f"{caller} got an unexpected keyword argument {name!r}.{suggestion(name, listed)} "
                f"It takes: {', '.join(listed)}."
            )


def options_of(cls: type) -> frozenset[str]:
    """The arguments that a class's own constructor names, beyond the policy and the env."""
    if "__init__" not in vars(cls):
        return frozenset()
    parameters = inspect.signature(vars(cls)["__init__"]).parameters.values()
    named = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    return frozenset(named - {"self", "policy", "env"})


def copy_dicts(value: Any) -> Any:
    """Copy nested dicts but not what they hold: SB3 writes into the dicts that it is given."""
    return {key: copy_dicts(item) for key, item in value.items()} if type(value) is dict else value
