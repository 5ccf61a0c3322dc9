"""One commit of a repo, and its files, each checked against the Hub's own checksum."""

import hashlib
import re
import shutil
from pathlib import Path

from huggingface_hub import HfApi, RepoFile, constants, try_to_load_from_cache
from pydantic import BaseModel, Field

from sb3_ext._errors import HubError, UsageError
from sb3_ext._version import __version__
from sb3_ext.hub.connection import LIBRARY, patiently
from sb3_ext.hub.names import check_repo_id
from sb3_ext.runs.bundles.manifest import MOST_FILE_BYTES

_SHA = r"^[0-9a-f]{40}$"


class NotCachedError(HubError):
    """Only the Hub has the file, and it cannot be asked."""


class Listed(BaseModel):
    """A file as the Hub lists it."""

    size: int
    digest: str
    """Of the content for a large file, and else of git's object."""
    is_large: bool

    def fits(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        digest = hashlib.sha256() if len(self.digest) == 64 else hashlib.sha1(usedforsecurity=False)
        digest.update(b"" if self.is_large else b"blob %d\0" % self.size)
        with path.open("rb") as stream:
            while chunk := stream.read(2**20):
                digest.update(chunk)
        return digest.hexdigest() == self.digest


class Commit(BaseModel):
    sha: str = Field(pattern=_SHA)
    files: dict[str, Listed]


class Repo:
    def __init__(self, repo_id: str, token: str | None) -> None:
        check_repo_id(repo_id)
        if token and not isinstance(token, str):  # The client's own functions take True too.
            raise UsageError("token must be the token's text, or None for the stored one.")
        self.id = repo_id
        self.api = HfApi(token=token and token.strip(), library_name=LIBRARY, library_version=__version__)
        self.is_offline = constants.is_offline_mode()

    def commit_at(self, revision: str) -> Commit:
        """One try, with the client's own errors."""
        sha = str(self.api.model_info(self.id, revision=revision).sha)
        if re.fullmatch(_SHA, revision) and sha != revision:
            raise HubError(f"{self.id} was asked for commit {revision}, and the Hub answered with another.")
        listing = (each for each in self.api.list_repo_tree(self.id, revision=sha) if isinstance(each, RepoFile))
        return Commit(sha=sha, files={each.path: _listed(each) for each in listing})

    def fetch(self, commit: Commit, name: str, most_bytes: int = MOST_FILE_BYTES) -> Path:
        """The file in the client's cache. The client checks no download, and the cache can rot."""
        listed = commit.files[name]
        if listed.size > most_bytes:
            raise UsageError(
                f"{self.id} is refused: its {name} has {listed.size:,} bytes, and may have {most_bytes:,}."
            )
        if (cached := self._cached(commit, name)) is not None and listed.fits(cached):
            return cached
        if self.is_offline:
            state = "is not in the cache" if cached is None else "is damaged in the cache"
            raise NotCachedError(f"Cannot pull {self.id} offline: its {name} {state}.")
        _require_room(listed.size, f"{name} of {self.id}")
        for _ in range(2):
            path = patiently(lambda: self._download(commit, name), f"download {name} of {self.id}")
            if listed.fits(path):
                return path
            # Other users of the cache would take it as whole.
            path.resolve().unlink()
            path.unlink(missing_ok=True)
        raise HubError(f"Cannot pull {self.id}: its {name} arrived twice without the checksum that the Hub lists.")

    def _cached(self, commit: Commit, name: str) -> Path | None:
        found = try_to_load_from_cache(self.id, name, revision=commit.sha)
        return Path(found) if isinstance(found, str) else None

    def _download(self, commit: Commit, name: str) -> Path:
        is_damaged = self._cached(commit, name) is not None
        return Path(self.api.hf_hub_download(self.id, name, revision=commit.sha, force_download=is_damaged))


def _listed(file: RepoFile) -> Listed:
    return Listed(size=file.size, digest=file.lfs.sha256 if file.lfs else file.blob_id, is_large=bool(file.lfs))


def _require_room(size: int, what: str) -> None:
    cache = Path(constants.HF_HUB_CACHE).absolute()
    free = shutil.disk_usage(next(path for path in (cache, *cache.parents) if path.exists())).free
    if size > free:
        raise HubError(
            f"Cannot download {what}: it has {size / 1e6:,.0f} MB, and {cache} has room for {free / 1e6:,.0f}."
        )
