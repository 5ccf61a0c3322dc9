"""Fetching an agent."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.hub import folders, pinning
from sb3_ext.hub.capturing import Captured
from sb3_ext.hub.connection import UnavailableError
from sb3_ext.hub.legacy import convert
from sb3_ext.hub.repos import Commit, NotCachedError, Repo
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.bundles import opening
from sb3_ext.runs.bundles.manifest import (
    CARD,
    CURVE,
    MANIFEST,
    MOST_MANIFEST_BYTES,
    RESULTS,
    VIDEO,
    WEIGHTS,
    Origin,
    read_manifest,
)
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.environments import Env

# Not the pickles, and not the repo's config.yml, which need not say what the manifest does.
_HARMLESS = (CARD, RESULTS, VIDEO, CURVE)

logger = logging.getLogger("sb3_ext")


def pull(
    repo_id: str,
    revision: str | None = None,
    *,
    out: str | Path | None = None,
    classes: Iterable[Any] = (),
    trust_remote_code: bool = False,
    env: VecEnv | Env | str | None = None,
    filename: str | None = None,
    device: str = "auto",
    token: str | None = None,
) -> Agent:
    """Download one commit of a repo, verify it, and open its agent. By default nothing in the repo is run.

    :param revision: a branch, a tag or a commit; a commit's full hash needs no network once it is cached
    :param out: a folder to write too, which ``Agent.load`` opens
    :param classes: your own copies of the classes that the agent needs from its author, matched by their names
    :param trust_remote_code: import what the repo names; and open a repo of RL Zoo or huggingface_sb3, which unpickles
    :param env: for such a repo, in place of the env that it names: an id, or an env wrapped as in training
    :param filename: for such a repo, which zip to take if it has several
    :param token: by default that of ``hf auth login`` or ``HF_TOKEN``
    :raises UsageError: if the repo holds no agent, is damaged, or needs more trust than it was given
    :raises HubError: if the Hub refuses or cannot be reached, or a download is damaged
    """
    repo, trust, revision = Repo(repo_id, token), Trust(classes, trust_remote_code), revision or "main"
    if out is not None:
        folders.require_replaceable(Path(out), only_pulled=True)
    commit = pinning.pin(repo, revision)
    if MANIFEST not in commit.files:
        manifest, weights, agent = convert(repo, commit, trust, env, filename, device)
    elif env is not None or filename is not None:
        raise UsageError(f"env and filename are for repos of other tools. {repo_id} has a manifest, which gives both.")
    else:
        manifest, weights, agent = _open(repo, commit, trust, device)
    if out is not None:
        extras = _extras(repo, commit)
        manifest.pulled_from = Origin(repo=repo_id, commit=commit.sha)
        with folders.becoming(Path(out)) as draft:
            for name, path in extras.items():
                shutil.copyfile(path, draft / name)
            folders.seal(draft, manifest, agent._config, weights)
    pinning.remember(repo, revision, commit)
    agent.commit = commit.sha
    return agent


def _extras(repo: Repo, commit: Commit) -> dict[str, Path]:
    paths = {}
    for name in filter(commit.files.__contains__, _HARMLESS):
        try:
            paths[name] = repo.fetch(commit, name)
        except (NotCachedError, UnavailableError) as error:
            if isinstance(error, UnavailableError) and not error.is_offline:
                raise
            repo.is_offline = True  # A commit's hash is looked up in the cache, so this may be the first sign.
            logger.warning("Offline: %s is left out, since the cache lacks it. The agent does not need it.", name)
    return paths


def _open(repo: Repo, commit: Commit, trust: Trust, device: str) -> Captured:
    manifest = read_manifest(repo.fetch(commit, MANIFEST, MOST_MANIFEST_BYTES), f"The {MANIFEST} of {repo.id}")
    config = opening.vetted_config(manifest, trust, repo.id)
    if WEIGHTS not in commit.files or commit.files[WEIGHTS].size != manifest.files[WEIGHTS].size:
        raise UsageError(f"{repo.id} is damaged: it has no {WEIGHTS} of the size that its manifest gives.")
    weights = opening.read_weights(manifest, repo.fetch(commit, WEIGHTS), repo.id)
    return Captured(manifest, weights, Agent(*opening.rebuild(manifest, config, weights, trust, device)))
