"""From a revision to one commit: by asking the Hub, or from the record of an earlier, complete pull."""

import logging
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from huggingface_hub import constants

from sb3_ext._errors import HubError
from sb3_ext._files import replacing
from sb3_ext.hub.connection import LIBRARY, UnavailableError, patiently
from sb3_ext.hub.repos import Commit, Repo

logger = logging.getLogger("sb3_ext")


def pin(repo: Repo, revision: str) -> Commit:
    """A branch may have moved, so its record serves only offline, and never without a notice."""
    known = _recall(repo, revision)
    if known is not None and known.sha == revision:
        return known
    if not repo.is_offline:
        try:
            return patiently(lambda: repo.commit_at(revision), f"pull {repo.id} at {revision}")
        except UnavailableError as error:
            if known is None:
                raise
            if not error.is_offline:
                advice = f"To use an earlier pull from the cache, ask for revision {known.sha}."
                raise HubError(f"{error} {advice}") from None
        repo.is_offline = True
    if known is None:
        raise HubError(f"Cannot pull {repo.id} at {revision} while HF_HUB_OFFLINE is set: it is not in the cache.")
    logger.warning("Offline: using commit %s of %s, where %s was at the last pull.", known.sha, repo.id, revision)
    return known


def remember(repo: Repo, revision: str, commit: Commit) -> None:
    for name in {revision, commit.sha}:
        with suppress(OSError):  # The cache may be read-only.
            if _recall(repo, name) != commit:
                (path := _record(repo, name)).parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as stream:
                    stream.write(commit.model_dump_json().encode())


def _recall(repo: Repo, revision: str) -> Commit | None:
    with suppress(OSError, ValueError):
        return Commit.model_validate_json(_record(repo, revision).read_bytes())
    return None


def _record(repo: Repo, revision: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, LIBRARY, repo.id.replace("/", "--"), f"{quote(revision, safe='')}.json")
