"""Uploading a finished bundle in one commit. A failed upload leaves the Hub as it was."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, errors, get_token

from sb3_ext._errors import HubError, UsageError
from sb3_ext.hub.client import readme
from sb3_ext.hub.client.connection import HOW_TO_LOG_IN, with_retries
from sb3_ext.hub.client.repos import Commit, Repo
from sb3_ext.runs.bundles.manifest import (
    CARD,
    CURVE,
    MANIFEST,
    VIDEO,
    Checksum,
    Manifest,
    encode_manifest,
    is_bundle_file,
    read_manifest,
)

# The user may keep their own version of these. Their version of any other file would be mistaken for part of the model.
_USER_EDITABLE = {CARD, VIDEO, CURVE}
_MAX_ROLLBACK_WAIT_SECONDS = 10  # The push may have ended because the user would not wait out a rate limit.

logger = logging.getLogger("sb3_ext")


def require_login(repo: Repo) -> None:
    if repo.is_offline:
        raise HubError(f"Cannot push to {repo.id} while HF_HUB_OFFLINE is set. A dry run needs no network.")
    if not (repo.api.token or get_token()):
        raise HubError(f"Cannot push to {repo.id} without a token that may write. {HOW_TO_LOG_IN}")


class Upload:
    def __init__(self, repo: Repo, folder: Path, branch: str, *, private: bool, overwrite: bool) -> None:
        self._repo, self._api, self._folder, self._branch = repo, repo.api, folder, branch
        self._private, self._overwrite = private, overwrite
        self._made_repo = self._made_branch = False
        self._maybe_made: str | None = None
        self._first_head: Commit | None = None
        self._kept_files: list[str] = []
        self._replaced_metadata: list[str] = []

    def run(self, message: str) -> str:
        """Return the commit's URL. Each step checks the repo first, so it is safe to retry if its response is lost."""
        task = f"push to {self._repo.id}"
        try:
            with_retries(self._ensure_repo, task)
            self._first_head = with_retries(self._ensure_branch, task)
            url = with_retries(lambda: self._commit(message), task)
        except BaseException:
            self._roll_back()
            raise
        if self._kept_files:
            names = ", ".join(self._kept_files)
            logger.warning("Left as they are, since sb3-ext did not write them: %s. --overwrite replaces them.", names)
        if self._replaced_metadata:
            logger.warning("The card replaces the README's metadata for: %s.", ", ".join(self._replaced_metadata))
        return url

    def _ensure_repo(self) -> None:
        try:
            is_private = self._api.model_info(self._repo.id).private
        except errors.RepositoryNotFoundError:
            if self._create(self._repo.id, lambda: self._api.create_repo(self._repo.id, private=self._private or None)):
                self._made_repo = True
                return
            is_private = self._api.model_info(self._repo.id).private
        if self._private and not is_private:
            raise UsageError(
                f"{self._repo.id} exists and is public, so nothing was pushed. "
                "Make it private in its settings, or choose another name."
            )

    def _ensure_branch(self) -> Commit:
        with suppress(errors.RevisionNotFoundError):
            return self._repo.commit_at(self._branch)
        if self._create(
            f"the branch {self._branch}", lambda: self._api.create_branch(self._repo.id, branch=self._branch)
        ):
            self._made_branch = True
        return self._repo.commit_at(self._branch)

    def _create(self, what: str, request: Callable[[], object]) -> bool:
        """Return whether the request made it. Only the Hub's answer proves that, as others may be making it too."""
        earlier, self._maybe_made = self._maybe_made, what
        try:
            request()
        except errors.HfHubHTTPError as error:
            self._maybe_made = earlier
            if error.response.status_code != 409:
                raise
            return False
        self._maybe_made = None if earlier == what else earlier
        return True

    def _commit(self, message: str) -> str:
        head = self._repo.commit_at(self._branch)
        last_push = self._last_manifest(head)
        user_files = set() if self._overwrite else self._user_files(head, last_push)
        new: dict[str, Path | bytes] = {path.name: path for path in self._folder.iterdir()}
        if (metadata := self._metadata_to_keep(head, last_push)) is not None:
            user_files.discard(CARD)
            new |= self._files_with_metadata(metadata)
        if conflicts := sorted(user_files & new.keys() - _USER_EDITABLE):
            raise UsageError(
                f"Nothing was pushed, because {self._repo.id} has files that this sb3-ext did not write, under names "
                f"that it needs: {', '.join(conflicts)}. Choose another repo, or replace them with --overwrite."
            )
        stale = set(filter(is_bundle_file, head.files)) - new.keys() - user_files
        additions = [CommitOperationAdd(name, new[name]) for name in sorted(new.keys() - user_files)]
        # An empty .gitignore keeps huggingface_hub from silently skipping the files that the repo's own one names.
        self._api.preupload_lfs_files(
            self._repo.id, additions, revision=self._branch, free_memory=False, gitignore_content="#\n"
        )
        summary, _, description = message.partition("\n")
        # `upload_folder` is not used, because it may make several commits.
        done = self._api.create_commit(
            self._repo.id,
            [*additions, *map(CommitOperationDelete, sorted(stale))],
            commit_message=summary,
            commit_description=description.strip(),
            revision=self._branch,
            parent_commit=head.sha,
        )
        self._kept_files = sorted(user_files & new.keys())
        return done.commit_url

    def _last_manifest(self, head: Commit) -> Manifest | None:
        with suppress(KeyError, UsageError):
            return self._repo.fetch_manifest(head)
        return None

    def _user_files(self, head: Commit, last_push: Manifest | None) -> set[str]:
        """Find the files that have the name of a bundle's file, but are not as the last push wrote them."""
        present = set(filter(is_bundle_file, head.files))
        if last_push is None:
            return present
        return {name for name in present - {MANIFEST} if not self._is_unchanged(head, name, last_push.files.get(name))}

    def _metadata_to_keep(self, head: Commit, last_push: Manifest | None) -> readme.Metadata | None:
        """Return the user's part of a README that the card may replace: one without text, or the last push's."""
        if CARD not in head.files:
            return None
        if last_push is not None and self._is_unchanged(head, CARD, last_push.files.get(CARD)):
            return readme.lone_metadata(last_push.card_header.encode())
        return readme.lone_metadata(self._repo.fetch(head, CARD).read_bytes())

    def _files_with_metadata(self, metadata: readme.Metadata) -> dict[str, bytes]:
        """Add the metadata to the card, and to the manifest, from which the next push will take it."""
        if not metadata:
            return {}
        manifest = read_manifest(self._folder / MANIFEST, MANIFEST)
        card, manifest.card_header, self._replaced_metadata = readme.add_metadata(
            (self._folder / CARD).read_bytes(), metadata
        )
        manifest.files[CARD] = Checksum.of(card)
        return {CARD: card, MANIFEST: encode_manifest(manifest)}

    def _is_unchanged(self, head: Commit, name: str, written: Checksum | None) -> bool:
        remote = head.files[name]
        if written is None or written.size != remote.size:
            return False
        return remote.digest == written.sha256 if remote.is_large else written.matches(self._repo.fetch(head, name))

    def _roll_back(self) -> None:
        left = self._maybe_made
        if self._made_repo or self._made_branch:
            what = self._repo.id if self._made_repo else f"the branch {self._branch}"
            try:
                with_retries(self._remove_if_unused, f"remove {what}", _MAX_ROLLBACK_WAIT_SECONDS)
            except HubError:
                left = left or what
        if left:
            logger.warning("This push may have left %s behind, with nothing of its own in it.", left)

    def _remove_if_unused(self) -> None:
        with suppress(errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            if self._made_repo:
                commits = {ref.target_commit for ref in self._api.list_repo_refs(self._repo.id).branches}
                if len(commits) == 1 and self._repo.commit_at(commits.pop()).files.keys() <= {".gitattributes"}:
                    self._api.delete_repo(self._repo.id)
            elif self._repo.commit_at(self._branch) == (self._first_head or self._repo.commit_at("main")):
                self._api.delete_branch(self._repo.id, branch=self._branch)
