"""The command that writes demonstrations."""

from pathlib import Path
from typing import Annotated

import typer

from sb3_ext import runs
from sb3_ext.cli.results import Best, Episodes, Seed, Stochastic
from sb3_ext.cli.shared import Run, keeping_stdout_clean

app = typer.Typer()


@app.command()
def record(
    run: Run,
    out: Annotated[Path | None, typer.Option(help="A new .npz file; by default demonstrations.npz in the run.")] = None,
    episodes: Episodes = 20,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
) -> None:
    """Write a model's episodes as demonstrations for dqfd, and print the file's path."""
    with keeping_stdout_clean():
        path = runs.record_demonstrations(run, out, episodes, best=best, seed=seed, deterministic=not stochastic)
    print(path)
