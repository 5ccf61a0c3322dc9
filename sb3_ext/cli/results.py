"""The commands that use a trained model or its logs: evaluate, video, plot and record."""

import json
from pathlib import Path
from typing import Annotated

import typer

import sb3_ext
from sb3_ext import UsageError, hub, runs
from sb3_ext.cli.shared import Run, stdout_to_stderr
from sb3_ext.hub.names import is_repo_id
from sb3_ext.runs.folder import RunFolder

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


def _is_repo(source: str, revision: str | None) -> bool:
    """OWNER/NAME is taken for a folder if OWNER exists here, so that a typo in runs/NAME downloads nothing."""
    return revision is not None or (is_repo_id(source) and not Path(source).parent.exists())


def _load_agent(source: str, revision: str | None, best: bool, trust_remote_code: bool) -> "sb3_ext.Agent":
    if not _is_repo(source, revision):
        return sb3_ext.Agent.load(source, best=best, trust_remote_code=trust_remote_code)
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
    with stdout_to_stderr():
        agent = _load_agent(run, revision, best, trust_remote_code)
        score = agent.evaluate(episodes, seed=seed, deterministic=not stochastic)
    plural = "s" if episodes > 1 else ""
    line = f"Mean reward {score.mean_reward:.2f} +/- {score.std_reward:.2f} over {episodes} episode{plural}"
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
    """Record a video of a model, and print its path."""
    path = out or (Path(f"{Path(run).name}.mp4") if _is_repo(run, revision) else RunFolder(Path(run)).video(best=best))
    with stdout_to_stderr():
        agent = _load_agent(run, revision, best, trust_remote_code)
        agent.record_video(path, episodes, seed=seed, deterministic=not stochastic)
    print(path)


@app.command()
def plot(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders that hold runs.")],
    out: Annotated[Path, typer.Option(help="A .png, .svg, .pdf or .jpg file.")],
    metric: Annotated[str, typer.Option(help="A logged column, such as eval/mean_reward.")] = "rollout/ep_rew_mean",
) -> None:
    """Draw learning curves, grouped over seeds, and print the picture's path."""
    print(runs.plot(folders, out, metric=metric))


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
    with stdout_to_stderr():
        path = runs.record_demonstrations(run, out, episodes, best=best, seed=seed, deterministic=not stochastic)
    print(path)
