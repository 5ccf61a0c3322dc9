"""Reading and checking a run's ``run.json``. This module must not import torch."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sb3_ext._errors import UsageError, require_known_format
from sb3_ext.config.nested_keys import dotted


class _Header(BaseModel):
    model_config = ConfigDict(strict=True)

    format: int = Field(ge=1)


class _Resume(BaseModel):
    model_config = ConfigDict(strict=True)

    at: str
    timesteps: int = Field(ge=0)
    exact: bool
    versions: dict[str, str]


class _Record(_Header):
    status: Literal["running", "interrupted", "failed", "finished"]
    created: str
    algorithm: str
    env: str
    seed: int | None = Field(ge=0)
    timesteps: int = Field(ge=0)
    versions: dict[str, str]
    resumes: list[_Resume]
    error: str | None = None
    finished: str | None = None


def read_record(path: Path, newest_format: int) -> dict[str, Any]:
    """Return the record, with any keys that a user has added to it."""
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    if not isinstance(record, dict):
        raise UsageError(f"{path} is damaged: it does not hold a JSON object.")
    try:
        # The format comes first, since a newer one may have other fields.
        require_known_format(path.parent, "run", _Header.model_validate(record).format, newest_format)
        _Record.model_validate(record)
    except ValidationError as errors:
        first = errors.errors()[0]
        problem = "is missing" if first["type"] == "missing" else f"is wrong. {first['msg']}"
        raise UsageError(f"{path} is damaged: {dotted(first['loc'])} {problem}.") from None
    return record
