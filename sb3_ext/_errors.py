"""The package's exceptions, and helpers for raising them."""

import difflib
import math
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_LIBRARIES = {"sb3_ext", "stable_baselines3", "sb3_contrib", "gymnasium", "ale_py", "mujoco", "torch", "numpy"}
_LIBRARIES |= {"typer", "click", "filelock", "tenacity", "matplotlib", "tensorboard", "OpenGL", "glfw", "pygame"}


class NonFiniteError(FloatingPointError, ValueError):
    """Training met a NaN or an infinity, and stopped before it reached the weights or the running statistics."""


class OptionError(ValueError, AssertionError):
    """An option has an impossible value. SB3 reports some with ``assert``, so this is caught as either type."""


class UsageError(ValueError):
    """A mistake in a command, a config or a run folder. The message is all that the user needs to see."""


class HubError(RuntimeError):
    """The Hugging Face Hub refused, could not be reached, or sent damaged bytes."""


class RemoteTracebackError(Exception):
    """The cause of an error that an env's process raised. Its message is that process's traceback."""

    def __init__(self, text: str, is_from_libraries: bool) -> None:
        super().__init__(f"In the env's process:\n{text.rstrip()}")
        self.is_from_libraries = is_from_libraries


def require_known_format(source: object, kind: str, version: float, newest: int) -> None:
    """Refuse a file that a later release wrote, in a format that this one cannot read."""
    if version > newest:
        raise UsageError(
            f"{source} has {kind} format {version}. Upgrade sb3-ext to open it: this version reads up to {newest}."
        )


def require_finite(value: float, what: str) -> float:
    """Return ``value``, unless it is NaN or infinite."""
    if not math.isfinite(value):
        raise NonFiniteError(f"{what} is {value}")
    return value


@contextmanager
def reporting_nan_outputs() -> Iterator[None]:
    """Raise ``NonFiniteError`` in place of torch's error for NaN parameters, which does not mention divergence."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith("Expected parameter") and "found invalid values" in str(error):
            raise NonFiniteError("the policy's output is not a valid distribution") from error
        raise


@contextmanager
def as_usage_error(context: Callable[[Exception], str], *kinds: type[Exception]) -> Iterator[None]:
    """Turn these errors into ``UsageError``, unless they passed through the user's code and so need a traceback."""
    try:
        yield
    except (UsageError, NonFiniteError):
        raise
    except kinds as error:
        if not raised_in_libraries(error):
            raise
        raise UsageError(f"{context(error)}: {error}") from error


def raised_in_libraries(error: BaseException | None) -> bool:
    """Return whether the error and its causes passed only through library code, and none of the user's."""
    while error is not None:
        if isinstance(error, RemoteTracebackError) and not error.is_from_libraries:
            return False
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        if not {module.partition(".")[0] for module in modules} <= _LIBRARIES | sys.stdlib_module_names:
            return False
        error = error.__cause__ or error.__context__
    return True


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, with a leading space, or "" if none is close."""
    spellings = {each.lower(): each for each in known if each != name}
    nearest = difflib.get_close_matches(str(name).lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
