"""Downloading an agent from the Hub."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.hub.client.connection import OfflineError
from sb3_ext.hub.client.repos import Commit, Repo
from sb3_ext.hub.export import folders
from sb3_ext.hub.export.bundling import Bundle
from sb3_ext.hub.legacy.converting import convert_repo
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.bundles import loading
from sb3_ext.runs.bundles.manifest import CARD, CURVE, MANIFEST, RESULTS, VIDEO, WEIGHTS, Origin
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.environments import Env

# A pulled folder gets no pickles. Nor does it get the repo's config.yml, which could differ from the manifest.
_EXTRAS = (CARD, RESULTS, VIDEO, CURVE)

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
    :param out: a folder to write the agent to, which ``Agent.load`` opens
    :param classes: your own copies of the classes that the agent needs from its author, matched by their names
    :param trust_remote_code: import what the repo names; and open a repo of RL Zoo or huggingface_sb3, which unpickles
    :param env: for such a repo, in place of the env that it names: an id, or an env wrapped as in training
    :param filename: for such a repo, which zip to take if it has several
    :param token: by default the token from ``hf auth login`` or ``HF_TOKEN``
    :raises UsageError: if the repo holds no agent, is damaged, or needs more trust than it was given
    :raises HubError: if the Hub refuses or cannot be reached, or a download is damaged
    """
    repo, trust, revision = Repo(repo_id, token), Trust(classes, trust_remote_code), revision or "main"
    if out is not None:
        folders.require_replaceable(Path(out), only_pulled=True)
    commit = repo.resolve(revision)
    if MANIFEST not in commit.files:
        bundle = convert_repo(repo, commit, trust, env, filename, device)
    elif env is not None or filename is not None:
        raise UsageError(f"env and filename are for repos of other tools. {repo_id} has a manifest, which gives both.")
    else:
        bundle = _fetch_bundle(repo, commit, trust, device)
    if out is not None:
        extras = _fetch_extras(repo, commit)
        bundle.manifest.pulled_from = Origin(repo=repo_id, commit=commit.sha)
        with folders.replacing_folder(Path(out)) as draft:
            for name, path in extras.items():
                shutil.copyfile(path, draft / name)
            folders.write_bundle(draft, bundle)
    repo.cache_commit(revision, commit)
    bundle.agent.commit = commit.sha
    return bundle.agent


def _fetch_extras(repo: Repo, commit: Commit) -> dict[str, Path]:
    paths = {}
    for name in filter(commit.files.__contains__, _EXTRAS):
        try:
            paths[name] = repo.fetch(commit, name)
        except OfflineError:
            repo.is_offline = True  # A cached commit is resolved without a request, so this may be the first to fail.
            logger.warning("Offline: %s is left out, since the cache lacks it. The agent does not need it.", name)
    return paths


def _fetch_bundle(repo: Repo, commit: Commit, trust: Trust, device: str) -> Bundle:
    manifest = repo.fetch_manifest(commit)
    config = loading.trusted_config(manifest, trust, repo.id)
    if WEIGHTS not in commit.files or commit.files[WEIGHTS].size != manifest.files[WEIGHTS].size:
        raise UsageError(f"{repo.id} is damaged: it has no {WEIGHTS} of the size that its manifest gives.")
    weights = loading.read_weights(manifest, repo.fetch(commit, WEIGHTS), repo.id)
    return Bundle(manifest, weights, Agent(*loading.rebuild(manifest, config, weights, trust, device)))
