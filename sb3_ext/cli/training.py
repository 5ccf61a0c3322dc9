"""The commands that start and resume a run."""

from pathlib import Path
from typing import Annotated

import typer

from sb3_ext import runs
from sb3_ext.cli.shared import Algo, ConfigFile, EnvId, Overrides, Recommended, Run, Timesteps, stdout_to_stderr

app = typer.Typer()


@app.command()
def train(
    algo: Algo,
    env: EnvId,
    recommended: Recommended = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
    timesteps: Timesteps = None,
    seed: Annotated[int | None, typer.Option(min=0, help="By default the config's, or else a random one.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder to make; by default a new one in runs/.")] = None,
) -> None:
    """Train, and print the run's folder."""
    with stdout_to_stderr():
        folder = runs.train(
            algo,
            env,
            recommended=recommended,
            config=config,
            overrides=overrides or (),
            timesteps=timesteps,
            seed=seed,
            out=out,
            progress_bar=True,
        )
    print(folder)


@app.command()
def resume(run: Run) -> None:
    """Finish a run that was stopped, and print its folder."""
    with stdout_to_stderr():
        folder = runs.resume(run, progress_bar=True)
    print(folder)
