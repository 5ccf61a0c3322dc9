"""Private. The ``sb3-ext`` command: parsing and printing. Commands import what they need, so that help is quick."""

import json
import secrets
import sys
from pathlib import Path
from typing import Annotated

import typer

from sb3_ext._errors import NonFiniteError, UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_LARGEST_SEED = 2**31 - 1


@app.callback()
def _describe() -> None:
    """Train and evaluate reinforcement-learning agents."""


@app.command()
def train(
    algo: Annotated[str, typer.Argument(help="An algorithm in any spelling, such as dual-clip-ppo.")],
    env: Annotated[str, typer.Argument(help="A Gymnasium id, such as CartPole-v1.")],
    timesteps: Annotated[int | None, typer.Option(min=1, help="Steps to train for; by default the config's.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=_LARGEST_SEED, help="By default a random one.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder to make; by default a new one in runs/.")] = None,
) -> None:
    """Train with the shipped config, and print the run's folder."""
    from sb3_ext.runs.algorithms import find_algorithm
    from sb3_ext.runs.config import Config, shipped_entry

    algorithm = find_algorithm(algo)
    if (entry := shipped_entry(algorithm, env)) is None:
        print(f"No config is shipped for {algorithm.name} on {env}, so the defaults apply.", file=sys.stderr)
        entry = {"n_timesteps": 100_000}
    entry["n_timesteps"] = timesteps or int(entry["n_timesteps"])
    entry["seed"] = secrets.randbelow(_LARGEST_SEED) if seed is None else seed

    from sb3_ext.cli.progress import showing_progress
    from sb3_ext.runs import training

    with showing_progress(entry["n_timesteps"]) as callback:
        folder = training.train(Config(algorithm, env, entry), out, callback)
    print(folder)


@app.command()
def evaluate(
    run: Annotated[Path, typer.Argument(help="A folder made by train.")],
    episodes: Annotated[int, typer.Option(min=1, help="Whole episodes to play.")] = 20,
    seed: Annotated[int, typer.Option(min=0, max=_LARGEST_SEED, help="The environment's seed.")] = 1_000_000,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print the mean return of a run's model, acting deterministically."""
    from sb3_ext.runs import evaluation

    score = evaluation.evaluate(run, episodes, seed)
    line = f"Mean reward {score['mean_reward']:.2f} +/- {score['std_reward']:.2f} over {episodes} episodes"
    print(json.dumps(score) if as_json else line)


def main() -> None:
    try:
        app(prog_name="sb3-ext")
    except (UsageError, NonFiniteError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
