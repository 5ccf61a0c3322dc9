"""Checking space files, sweep files and stored records against Pydantic models, with errors that name the place."""

import reprlib
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from sb3_ext._errors import UsageError, require_known_format, suggestion
from sb3_ext.config.yaml_io import Document

_Model = TypeVar("_Model", bound=BaseModel)


def as_number(value: Any) -> Any:
    """Read a number that was written in quotes, and refuse a boolean, which Pydantic would take for 0 or 1."""
    if isinstance(value, bool):
        raise ValueError("a boolean is not a number")
    if isinstance(value, str):
        return int(value) if value.isdigit() else float(value)
    return value


def as_names(value: Any) -> list[str]:
    """A list with one item may be written without brackets."""
    return [] if value is None else [str(each) for each in (value if isinstance(value, list) else [value])]


WholeNumber = Annotated[int, BeforeValidator(as_number)]


class _Header(BaseModel):
    format: WholeNumber = Field(1, ge=1, le=1000, description="a whole number from 1 to 1,000")


class Versioned(BaseModel, strict=True):
    format: int


def read_stored(model: type[_Model], data: Any, source: object) -> _Model:
    """Check a record that a release wrote, in which any mistake is damage."""
    try:
        return model.model_validate(data)
    except ValidationError as errors:
        error = errors.errors()[0]
    if not error["loc"]:
        raise UsageError(f"{source} is damaged: it is not a JSON object.")
    problem = "missing" if error["type"] == "missing" else "not valid"
    raise UsageError(f"{source} is damaged: `{error['loc'][0]}` is {problem}.")


def read_body(document: Document, kind: str, example: str, newest_format: int) -> dict[Any, Any]:
    """Check the file's optional ``format``, and return its other keys."""
    if not isinstance(document.data, dict) or not document.data:
        raise document.error((), f"a {kind} is a mapping, with lines such as `{example}`.")
    version = validate(_Header, document.data, document, f"A {kind}").format
    require_known_format(f"{document.place('format')}: this file", kind, version, newest_format)
    return {key: value for key, value in document.data.items() if key != "format"}


def validate(model: type[_Model], data: dict[Any, Any], document: Document, subject: str) -> _Model:
    """Build the model, or raise a ``UsageError`` for the first mistake. Each field's description says what it takes.

    :param subject: the words that begin the message, such as ``"A sweep"``
    """
    fields = model.model_fields
    try:
        return model.model_validate(data)
    except ValidationError as errors:
        # A misspelt key is both unknown and missing, and only the first of these errors can suggest the cure.
        error = min(errors.errors(), key=lambda each: each["loc"][0] in fields)
    if (key := error["loc"][0]) not in fields:
        problem = f"has no key {key!r}.{suggestion(str(key), fields)} It takes: {', '.join(fields)}."
    elif error["type"] == "missing":
        problem = f"needs `{key}`, which is {fields[key].description}."
    else:
        problem = f"needs `{key}` to be {fields[key].description}; got {reprlib.repr(error['input'])}."
    raise document.error(error["loc"], f"{subject} {problem}")
