"""The commands for the Hugging Face Hub."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sb3_ext import hub
from sb3_ext.cli import models
from sb3_ext.cli.models import Best, Device, Env, EnvOverrides, Revision, RunOrZip, TrustRemoteCode, VecNormalize
from sb3_ext.cli.results import Episodes, Stochastic
from sb3_ext.cli.shared import stdout_to_stderr

app = typer.Typer()

RepoId = Annotated[str, typer.Argument(help="A model repo on the Hub, as OWNER/NAME.")]


@app.command()
def push(
    context: typer.Context,
    run: RunOrZip,
    repo_id: RepoId,
    private: Annotated[bool, typer.Option("--private", help="Make the repo private; refuse a public one.")] = False,
    branch: Annotated[str, typer.Option(help="The branch to commit to; made if it does not exist.")] = "main",
    message: Annotated[str | None, typer.Option(help="The commit message.")] = None,
    dry_run: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the files here, and use no network.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace even files edited by hand.")] = False,
    best: Best = False,
    episodes: Episodes = 20,
    stochastic: Stochastic = False,
    no_video: Annotated[bool, typer.Option("--no-video", help="Do not record a video.")] = False,
    card: Annotated[Path | None, typer.Option(help="A template for the README; by default the shipped one.")] = None,
    include_arrays: Annotated[
        bool, typer.Option("--include-arrays", help="Also publish the arrays in env_kwargs, which may be private data.")
    ] = False,
    env: Env = None,
    overrides: EnvOverrides = None,
    device: Device = "auto",
    vec_normalize: VecNormalize = None,
) -> None:
    """Evaluate a run, record a video, publish both with the model, and print the commit's URL."""
    with stdout_to_stderr():
        location = hub.push(
            run,
            repo_id,
            private=private,
            branch=branch,
            message=message,
            dry_run=dry_run,
            overwrite=overwrite,
            episodes=episodes,
            deterministic=not stochastic,
            video=not no_video,
            card=card,
            include_arrays=include_arrays,
            **models.load_options(context),
        )
    print(location)


@app.command()
def pull(
    repo_id: RepoId,
    revision: Revision = None,
    out: Annotated[Path | None, typer.Option(help="The folder to make; by default the repo's NAME.")] = None,
    trust_remote_code: TrustRemoteCode = False,
    env: Env = None,
    filename: Annotated[str | None, typer.Option(help="For a repo of another tool: which zip to take.")] = None,
    device: Device = "auto",
) -> None:
    """Download and verify an agent, running none of its code, and print its folder."""
    folder = out or Path(repo_id.rpartition("/")[2])
    with stdout_to_stderr():
        agent = hub.pull(
            repo_id,
            revision,
            out=folder,
            trust_remote_code=trust_remote_code,
            env=env,
            filename=filename,
            device=device,
        )
    print(f"Pulled {repo_id} at commit {agent.commit}.", file=sys.stderr)
    print(folder)
