"""Downloading an agent from the Hub."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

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
from sb3_ext.runs.live.envs import LiveEnv
from sb3_ext.runs.opening import given_env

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
    env: LiveEnv | None = None,
    filename: str | None = None,
    device: str = "auto",
    token: str | None = None,
) -> Agent:
    """Download one commit of a repo, verify it, and open its agent. By default nothing in the repo is run.

    :param revision: a branch, a tag or a commit; a commit's full hash needs no network once it is cached
    :param out: a folder to write the agent to, which ``Agent.load`` opens
    :param classes: your own copies of the classes that the agent needs from its author, matched by their names
    :param trust_remote_code: import what the repo names; and open a repo of RL Zoo or huggingface_sb3, which unpickles
    :param env: an id, a class or a factory, in place of the env that the repo names. For such a repo of another tool,
        it may also be an env that is wrapped as in training.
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
    elif filename is not None:
        raise UsageError(f"filename is for repos of other tools. {repo_id} has a manifest, which names its model.")
    else:
        env_id, bound = given_env(env)
        bundle = _fetch_bundle(repo, commit, trust.with_env(env_id), device)
        bundle.agent._override(bound, is_for_training=True)
    if out is not None:
        extras = _fetch_extras(repo, commit)
        bundle.manifest.pulled_from = Origin(repo=repo_id, commit=commit.sha)
        with folders.replacing_folder(Path(out)) as draft:
            for name, path in extras.items():
                shutil.copyfile(path, draft / name)
            folders.write_bundle(draft, bundle, with_arrays=True)
    repo.cache_commit(revision, commit)
    bundle.agent.commit, bundle.agent._source = commit.sha, f"{repo_id}@{commit.sha}"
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

    def fetch(name: str) -> bytes:
        if name not in commit.files or commit.files[name].size != manifest.files[name].size:
            raise UsageError(f"{repo.id} is damaged: it has no {name} of the size that its manifest gives.")
        return loading.read_file(manifest, name, repo.fetch(commit, name), repo.id)

    config, weights = loading.trusted_config(manifest, trust, repo.id, fetch), fetch(WEIGHTS)
    return Bundle(manifest, weights, Agent(*loading.rebuild(manifest, config, weights, trust, device)))
