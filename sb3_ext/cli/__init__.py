"""Private. The ``sb3-ext`` command line. Each command imports its code only when it runs, so that help is quick."""

import itertools
import os
import re
import sys
import warnings

import typer

from sb3_ext._errors import HubError, NonFiniteError, OptionError, UsageError, raised_in_libraries
from sb3_ext.cli import configs, hub, results, training, tuning
from sb3_ext.cli.shared import VersionFlag

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (training, results, tuning, configs, hub):
    app.add_typer(group.app)


@app.callback()
def _describe(version: VersionFlag = False) -> None:
    """Train, resume and study reinforcement-learning agents."""


def _refuse_stray_passwords(words: list[str]) -> None:
    """Refuse a misplaced database URL here, because Typer's own error would print its password."""
    for before, word in itertools.pairwise(words):
        if before != "--storage" and re.match(r"[\w+]+://.*(:.*@|password=)", word):
            raise UsageError("An argument is a URL with a password. A database's URL must follow --storage.")


def main() -> None:
    # As with `python -m`, the working folder is searched for modules. It comes last, so that it shadows no library.
    sys.path.append(os.getcwd())  # noqa: PTH109
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        _refuse_stray_passwords(sys.argv)
        app(prog_name="sb3-ext")
    except (UsageError, OptionError, NonFiniteError, HubError, OSError) as error:
        if isinstance(error, OSError) and not raised_in_libraries(error):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError | OptionError) else 1)
