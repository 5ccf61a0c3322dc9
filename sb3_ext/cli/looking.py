"""The commands that look at results."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sb3_ext import runs
from sb3_ext.cli.shared import Run, keeping_stdout_clean

app = typer.Typer()

Episodes = Annotated[int, typer.Option(min=1, help="Whole episodes to play.")]
Best = Annotated[bool, typer.Option("--best", help="Take the best model of the periodic evaluations, not the final.")]
Seed = Annotated[int, typer.Option(min=0, help="The environment's seed.")]
Stochastic = Annotated[bool, typer.Option("--stochastic", help="Sample actions, as in training.")]


@app.command()
def evaluate(
    run: Run,
    episodes: Episodes = 20,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print the mean return of a run's model, with a confidence interval."""
    with keeping_stdout_clean():
        score = runs.evaluate(run, episodes, best=best, seed=seed, deterministic=not stochastic)
    line = (
        f"Mean reward {score.mean_reward:.2f} +/- {score.std_reward:.2f} over {episodes} episode{'s' * (episodes > 1)}"
    )
    if interval := score.confidence_interval:
        line += f"; 95% interval for the mean {interval[0]:.2f} to {interval[1]:.2f}"
    print(json.dumps(score.as_dict()) if as_json else line)


@app.command()
def video(
    run: Run,
    out: Annotated[Path | None, typer.Option(help="An .mp4 or .gif file; by default replay.mp4 in the run.")] = None,
    episodes: Episodes = 1,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
) -> None:
    """Film a run's model, and print the video's path."""
    with keeping_stdout_clean():
        path = runs.record_video(run, out, episodes, best=best, seed=seed, deterministic=not stochastic)
    print(path)


@app.command()
def plot(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders that hold runs.")],
    out: Annotated[Path, typer.Option(help="A .png, .svg, .pdf or .jpg file.")],
    metric: Annotated[str, typer.Option(help="A logged column, such as eval/mean_reward.")] = "rollout/ep_rew_mean",
) -> None:
    """Draw learning curves, grouped over seeds, and print the picture's path."""
    print(runs.plot(folders, out, metric=metric))
