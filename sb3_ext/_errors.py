"""The errors that the package raises, and help in wording them."""

import difflib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class NonFiniteError(FloatingPointError, ValueError):
    """Training met a NaN or an infinity, and stopped before it reached the weights or the running statistics."""


class OptionError(ValueError, AssertionError):
    """An option has an impossible value. SB3 reports some with ``assert``, so this is caught as either type."""


class UsageError(ValueError):
    """A mistake in a command, a config or a run folder. The message is all that the user needs to see."""


def require_finite(value: float, what: str) -> float:
    """Return ``value``, unless it is NaN or infinite."""
    if not math.isfinite(value):
        raise NonFiniteError(f"{what} is {value}")
    return value


@contextmanager
def reporting_nan_outputs() -> Iterator[None]:
    """torch's distributions refuse NaN parameters themselves, in words that do not point to divergence."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith("Expected parameter") and "found invalid values" in str(error):
            raise NonFiniteError("the policy's output is not a valid distribution") from error
        raise


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space; empty if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
