"""Checks that a repo id or a branch name is one that the Hub accepts."""

import re

from sb3_ext._errors import UsageError

_NAME = r"\w(?:[\w.-]{0,94}\w)?"


def is_repo_id(text: str) -> bool:
    return bool(re.fullmatch(f"{_NAME}/{_NAME}", text, re.ASCII)) and not re.search(r"--|\.\.|\.git$", text)


def check_repo_id(repo_id: str) -> None:
    if not (isinstance(repo_id, str) and is_repo_id(repo_id)):
        raise UsageError(f"{repo_id!r} is not a repo id. Write OWNER/NAME, in letters, digits, '-', '_' and '.'.")


def check_branch(branch: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", branch) or re.search(r"\.\.|\.$|\.lock$|^refs/", branch):
        raise UsageError(f"{branch!r} is not a name for a branch. Use letters, digits, '-', '_', '.' and '/'.")
