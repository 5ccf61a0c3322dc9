"""Uploading a finished bundle in one commit. A failed upload leaves the Hub as it was."""

import logging
from contextlib import suppress
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, errors, get_token

from sb3_ext._errors import HubError, UsageError
from sb3_ext.hub.client.connection import HOW_TO_LOG_IN, with_retries
from sb3_ext.hub.client.repos import Commit, Repo
from sb3_ext.runs.bundles.manifest import CARD, CURVE, FILES, MANIFEST, VIDEO, Checksum

# The user may keep their own version of these. Their version of any other file would be mistaken for part of the model.
_USER_EDITABLE = {CARD, VIDEO, CURVE}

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
        self._first_head: Commit | None = None
        self._kept_files: list[str] = []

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
        return url

    def _ensure_repo(self) -> None:
        try:
            is_private = self._api.model_info(self._repo.id).private
        except errors.RepositoryNotFoundError:
            self._made_repo = True  # Set first, since the repo may be made even if the response is lost.
            self._api.create_repo(self._repo.id, private=self._private or None)
            return
        if self._private and not is_private:
            raise UsageError(
                f"{self._repo.id} exists and is public, so nothing was pushed. "
                "Make it private in its settings, or choose another name."
            )

    def _ensure_branch(self) -> Commit:
        with suppress(errors.RevisionNotFoundError):
            return self._repo.commit_at(self._branch)
        self._made_branch = True
        self._api.create_branch(self._repo.id, branch=self._branch)
        return self._repo.commit_at(self._branch)

    def _commit(self, message: str) -> str:
        head = self._repo.commit_at(self._branch)
        user_files = set() if self._overwrite else self._user_files(head)
        new = {path.name for path in self._folder.iterdir()}
        if conflicts := sorted(user_files & new - _USER_EDITABLE):
            raise UsageError(
                f"Nothing was pushed, because {self._repo.id} has files that this sb3-ext did not write, under names "
                f"that it needs: {', '.join(conflicts)}. Choose another repo, or replace them with --overwrite."
            )
        stale = (head.files.keys() & set(FILES)) - new - user_files
        additions = [CommitOperationAdd(name, self._folder / name) for name in sorted(new - user_files)]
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
        self._kept_files = sorted(user_files & new)
        return done.commit_url

    def _user_files(self, head: Commit) -> set[str]:
        """Find the files that have the name of a bundle's file, but are not as the last push wrote them."""
        present = head.files.keys() & set(FILES)
        try:
            written = self._repo.fetch_manifest(head).files
        except (KeyError, UsageError):
            return present
        return {name for name in present - {MANIFEST} if not self._is_unchanged(head, name, written.get(name))}

    def _is_unchanged(self, head: Commit, name: str, written: Checksum | None) -> bool:
        remote = head.files[name]
        if written is None or written.size != remote.size:
            return False
        return remote.digest == written.sha256 if remote.is_large else written.matches(self._repo.fetch(head, name))

    def _roll_back(self) -> None:
        if self._made_repo or self._made_branch:
            what = self._repo.id if self._made_repo else f"the branch {self._branch}"
            try:
                with_retries(self._remove_if_unused, f"remove {what}")
            except HubError:
                logger.warning("This push may have left %s behind, with nothing of its own in it.", what)

    def _remove_if_unused(self) -> None:
        with suppress(errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            if self._made_repo:
                commits = {ref.target_commit for ref in self._api.list_repo_refs(self._repo.id).branches}
                if len(commits) == 1 and self._repo.commit_at(commits.pop()).files.keys() <= {".gitattributes"}:
                    self._api.delete_repo(self._repo.id)
            elif self._repo.commit_at(self._branch) == (self._first_head or self._repo.commit_at("main")):
                self._api.delete_branch(self._repo.id, branch=self._branch)
