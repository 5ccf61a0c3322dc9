"""Reading a repo: resolving a revision to one commit, and downloading its files with their checksums verified."""

import hashlib
import logging
import re
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from huggingface_hub import HfApi, RepoFile, constants, try_to_load_from_cache
from pydantic import BaseModel, Field

from sb3_ext._errors import HubError, UsageError
from sb3_ext._files import write_text
from sb3_ext._version import __version__
from sb3_ext.hub.client.connection import LIBRARY, OfflineError, UnavailableError, with_retries
from sb3_ext.hub.names import check_repo_id
from sb3_ext.runs.bundles.manifest import MANIFEST, MAX_FILE_BYTES, MAX_MANIFEST_BYTES, Manifest, read_manifest

_SHA = r"^[0-9a-f]{40}$"

logger = logging.getLogger("sb3_ext")


class RemoteFile(BaseModel):
    """A file as the Hub lists it. ``digest`` hashes the content of a large (LFS) file, and git's blob of any other."""

    size: int
    digest: str
    is_large: bool

    def matches(self, path: Path) -> bool:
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
    files: dict[str, RemoteFile]


class Repo:
    def __init__(self, repo_id: str, token: str | None) -> None:
        check_repo_id(repo_id)
        if token and not isinstance(token, str):  # huggingface_hub's own functions also accept True.
            raise UsageError("token must be the token's text, or None for the stored one.")
        self.id = repo_id
        self.api = HfApi(token=token and token.strip(), library_name=LIBRARY, library_version=__version__)
        self.is_offline = constants.is_offline_mode()

    def resolve(self, revision: str) -> Commit:
        """Find a revision's commit. A branch may have moved, so its cached commit is used only offline."""
        cached = self._cached_commit(revision)
        if cached is not None and cached.sha == revision:
            return cached
        if not self.is_offline:
            try:
                return with_retries(lambda: self.commit_at(revision), f"pull {self.id} at {revision}")
            except UnavailableError as error:
                if cached is None:
                    raise
                if not isinstance(error, OfflineError):
                    advice = f"To use an earlier pull from the cache, ask for revision {cached.sha}."
                    raise HubError(f"{error} {advice}") from None
            self.is_offline = True
        if cached is None:
            raise HubError(f"Cannot pull {self.id} at {revision} while HF_HUB_OFFLINE is set: it is not in the cache.")
        logger.warning("Offline: using commit %s of %s, where %s was at the last pull.", cached.sha, self.id, revision)
        return cached

    def cache_commit(self, revision: str, commit: Commit) -> None:
        """Record a complete pull, so that ``resolve`` can find its commit without the Hub."""
        for name in {revision, commit.sha}:
            with suppress(OSError):  # The cache may be read-only.
                if self._cached_commit(name) != commit:
                    write_text(self._commit_path(name), commit.model_dump_json())

    def _cached_commit(self, revision: str) -> Commit | None:
        with suppress(OSError, ValueError):
            return Commit.model_validate_json(self._commit_path(revision).read_bytes())
        return None

    def _commit_path(self, revision: str) -> Path:
        return Path(constants.HF_ASSETS_CACHE, LIBRARY, self.id.replace("/", "--"), f"{quote(revision, safe='')}.json")

    def commit_at(self, revision: str) -> Commit:
        """Ask the Hub once for a revision's commit. This raises huggingface_hub's own errors."""
        sha = str(self.api.model_info(self.id, revision=revision).sha)
        if re.fullmatch(_SHA, revision) and sha != revision:
            raise HubError(f"{self.id} was asked for commit {revision}, and the Hub answered with another.")
        listing = (each for each in self.api.list_repo_tree(self.id, revision=sha) if isinstance(each, RepoFile))
        return Commit(sha=sha, files={each.path: _remote_file(each) for each in listing})

    def fetch_manifest(self, commit: Commit) -> Manifest:
        return read_manifest(self.fetch(commit, MANIFEST, MAX_MANIFEST_BYTES), f"The {MANIFEST} of {self.id}")

    def fetch(self, commit: Commit, name: str, max_bytes: int = MAX_FILE_BYTES) -> Path:
        """Return a file's path in the cache. It is verified on every call, which huggingface_hub never does."""
        remote = commit.files[name]
        if remote.size > max_bytes:
            raise UsageError(f"{self.id} is refused: its {name} has {remote.size:,} bytes, and may have {max_bytes:,}.")
        if (cached := self._cached_file(commit, name)) is not None and remote.matches(cached):
            return cached
        if self.is_offline:
            state = "is not in the cache" if cached is None else "is damaged in the cache"
            raise OfflineError(f"Cannot pull {self.id} offline: its {name} {state}.")
        _require_disk_space(remote.size, f"{name} of {self.id}")
        for _ in range(2):
            path = with_retries(lambda: self._download(commit, name), f"download {name} of {self.id}")
            if remote.matches(path):
                return path
            # Other programs that share the cache would trust the damaged file.
            path.resolve().unlink()
            path.unlink(missing_ok=True)
        raise HubError(f"Cannot pull {self.id}: its {name} arrived twice without the checksum that the Hub lists.")

    def _cached_file(self, commit: Commit, name: str) -> Path | None:
        found = try_to_load_from_cache(self.id, name, revision=commit.sha)
        return Path(found) if isinstance(found, str) else None

    def _download(self, commit: Commit, name: str) -> Path:
        is_damaged = self._cached_file(commit, name) is not None
        return Path(self.api.hf_hub_download(self.id, name, revision=commit.sha, force_download=is_damaged))


def _remote_file(file: RepoFile) -> RemoteFile:
    return RemoteFile(size=file.size, digest=file.lfs.sha256 if file.lfs else file.blob_id, is_large=bool(file.lfs))


def _require_disk_space(size: int, what: str) -> None:
    cache = Path(constants.HF_HUB_CACHE).absolute()
    free = shutil.disk_usage(next(path for path in (cache, *cache.parents) if path.exists())).free
    if size > free:
        raise HubError(
            f"Cannot download {what}: it has {size / 1e6:,.0f} MB, and {cache} has room for {free / 1e6:,.0f}."
        )
