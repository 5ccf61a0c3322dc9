"""The commands that look at results."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sb3_ext import UsageError, hub, runs
from sb3_ext.cli.shared import keeping_stdout_clean
from sb3_ext.hub.names import is_repo_id

if TYPE_CHECKING:
    from sb3_ext import Agent

app = typer.Typer()

Episodes = Annotated[int, typer.Option(min=1, help="Whole episodes to play.")]
Best = Annotated[bool, typer.Option("--best", help="Take the best model of the periodic evaluations, not the final.")]
Seed = Annotated[int, typer.Option(min=0, help="The environment's seed.")]
Stochastic = Annotated[bool, typer.Option("--stochastic", help="Sample actions, as in training.")]
Source = Annotated[str, typer.Argument(help="A folder made by train or pull, or a repo on the Hub as OWNER/NAME.")]
Revision = Annotated[str | None, typer.Option(help="A repo's branch, tag or commit; by default main.")]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Import what a repo names, and unpickle those of other tools.")
]


def _pulled(source: str, revision: str | None, best: bool, trust_remote_code: bool) -> "Agent | None":
    """``None`` for a folder. So that a slip in runs/NAME fetches nothing, an OWNER that is a folder means one too."""
    if revision is None and (not is_repo_id(source) or Path(source).parent.exists()):
        return None
    if best:
        raise UsageError(f"--best is for a run, and {source} is taken for a repo, which has one model.")
    try:
        return hub.pull(source, revision, trust_remote_code=trust_remote_code)
    except hub.HubError as error:
        raise hub.HubError(f"{error} There is no folder {source} here either." if revision is None else error) from None


@app.command()
def evaluate(
    run: Source,
    episodes: Episodes = 20,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Print the mean return of a model, with a confidence interval."""
    with keeping_stdout_clean():
        if agent := _pulled(run, revision, best, trust_remote_code):
            score = agent.evaluate(episodes, seed=seed, deterministic=not stochastic)
        else:
            score = runs.evaluate(
                run, episodes, best=best, seed=seed, deterministic=not stochastic, trust_remote_code=trust_remote_code
            )
    line = (
        f"Mean reward {score.mean_reward:.2f} +/- {score.std_reward:.2f} over {episodes} episode{'s' * (episodes > 1)}"
    )
    if interval := score.confidence_interval:
        line += f"; 95% interval for the mean {interval[0]:.2f} to {interval[1]:.2f}"
    print(json.dumps(score.as_dict()) if as_json else line)


@app.command()
def video(
    run: Source,
    out: Annotated[
        Path | None, typer.Option(help="An .mp4 or .gif file; by default RUN/replay.mp4, or a repo's NAME.mp4.")
    ] = None,
    episodes: Episodes = 1,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Film a model, and print the video's path."""
    with keeping_stdout_clean():
        if agent := _pulled(run, revision, best, trust_remote_code):
            path = out or Path(f"{Path(run).name}.mp4")
            agent.record_video(path, episodes, seed=seed, deterministic=not stochastic)
        else:
            path = runs.record_video(
                run,
                out,
                episodes,
                best=best,
                seed=seed,
                deterministic=not stochastic,
                trust_remote_code=trust_remote_code,
            )
    print(path)


@app.command()
def plot(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders that hold runs.")],
    out: Annotated[Path, typer.Option(help="A .png, .svg, .pdf or .jpg file.")],
    metric: Annotated[str, typer.Option(help="A logged column, such as eval/mean_reward.")] = "rollout/ep_rew_mean",
) -> None:
    """Draw learning curves, grouped over seeds, and print the picture's path."""
    print(runs.plot(folders, out, metric=metric))
