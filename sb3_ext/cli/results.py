"""The commands that use a trained model or its logs: evaluate, video, enjoy, export, plot and record."""

import json
from pathlib import Path
from typing import Annotated

import typer

import sb3_ext
from sb3_ext import runs
from sb3_ext.cli import models
from sb3_ext.cli.models import (
    Best,
    Device,
    Env,
    EnvOverrides,
    Revision,
    Source,
    TrustRemoteCode,
    VecNormalize,
)
from sb3_ext.cli.shared import stdout_to_stderr

app = typer.Typer()

Episodes = Annotated[int, typer.Option(min=1, help="Whole episodes to play.")]
Seed = Annotated[int, typer.Option(min=0, help="The environment's seed.")]
Stochastic = Annotated[bool, typer.Option("--stochastic", help="Sample actions, as in training.")]


@app.command()
def evaluate(
    context: typer.Context,
    run: Source,
    episodes: Episodes = 20,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="random|MODULE:FUNCTION", help="Also score this on the same episodes.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    env: Env = None,
    overrides: EnvOverrides = None,
    device: Device = "auto",
    vec_normalize: VecNormalize = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Print the mean return of a model, with a confidence interval."""
    with stdout_to_stderr():
        agent = models.load_agent(run, revision, models.load_options(context))
        score = agent.evaluate(episodes, seed=seed, deterministic=not stochastic, baseline=baseline)
    lines = [f"Mean reward {_summary(score)}"]
    if score.baseline is not None:
        lines += [f"Baseline {baseline}: {_summary(score.baseline)}"]
        lines += [f"Difference {score.mean_difference:+.2f}{_interval('the difference', score.difference_interval)}"]
    print(json.dumps(score.as_dict()) if as_json else "\n".join(lines))


def _summary(score: "runs.Score") -> str:
    text = (
        f"{score.mean_reward:.2f} +/- {score.std_reward:.2f} over {score.episodes} episode{'s' * (score.episodes > 1)}"
    )
    text += _interval("the mean", score.confidence_interval)
    return text if score.success_rate is None else f"{text}; success rate {score.success_rate:.0%}"


def _interval(subject: str, ends: tuple[float, float] | None) -> str:
    return "" if ends is None else f"; 95% interval for {subject} {ends[0]:.2f} to {ends[1]:.2f}"


@app.command()
def video(
    context: typer.Context,
    run: Source,
    out: Annotated[
        Path | None,
        typer.Option(help="An .mp4 or .gif file; by default RUN/replay.mp4, or a zip's or repo's NAME.mp4."),
    ] = None,
    episodes: Episodes = 1,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
    env: Env = None,
    overrides: EnvOverrides = None,
    device: Device = "auto",
    vec_normalize: VecNormalize = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Record a video of a model, and print its path."""
    path = out or models.default_path(run, revision, "replay.mp4", best)
    with stdout_to_stderr():
        agent = models.load_agent(run, revision, models.load_options(context))
        agent.record_video(path, episodes, seed=seed, deterministic=not stochastic)
    print(path)


@app.command()
def enjoy(
    context: typer.Context,
    run: Source,
    episodes: Episodes = 5,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
    env: Env = None,
    overrides: EnvOverrides = None,
    device: Device = "auto",
    vec_normalize: VecNormalize = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Show a model's episodes in a window."""
    with stdout_to_stderr():
        agent = models.load_agent(run, revision, models.load_options(context))
        score = runs.enjoy(agent, episodes, seed=seed, deterministic=not stochastic)
    if score is not None:
        print(f"Mean reward {_summary(score)}")


@app.command()
def export(
    context: typer.Context,
    run: Source,
    out: Annotated[
        Path | None, typer.Option(help="An .onnx file; by default RUN/agent.onnx, or a zip's or repo's NAME.onnx.")
    ] = None,
    best: Best = False,
    env: Env = None,
    overrides: EnvOverrides = None,
    device: Device = "auto",
    vec_normalize: VecNormalize = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Write a model as one ONNX file, from the env's observations to its actions, and print its path."""
    path = out or models.default_path(run, revision, "agent.onnx", best)
    with stdout_to_stderr():
        path = sb3_ext.export_onnx(models.load_agent(run, revision, models.load_options(context)), path)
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
    context: typer.Context,
    run: Annotated[
        Path, typer.Argument(help="A folder made by train or Agent.save, a zip, or MODULE:FUNCTION with --env.")
    ],
    out: Annotated[Path | None, typer.Option(help="A new .npz file; by default demonstrations.npz in the run.")] = None,
    episodes: Episodes = 20,
    best: Best = False,
    seed: Seed = 1_000_000,
    stochastic: Stochastic = False,
    env: Env = None,
    overrides: EnvOverrides = None,
    device: Device = "auto",
    vec_normalize: VecNormalize = None,
) -> None:
    """Write the episodes of a model or of your own function as demonstrations, and print the file's path."""
    with stdout_to_stderr():
        options = models.load_options(context)
        path = runs.record_demonstrations(run, out, episodes, seed=seed, deterministic=not stochastic, **options)
    print(path)
