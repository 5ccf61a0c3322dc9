"""Calls to the Hub that end: with a time limit, a few retries, and then one message."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from json import JSONDecodeError
from time import sleep
from typing import Any, TypeVar

import httpx2
from huggingface_hub import constants, errors, get_session
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from pydantic import ValidationError

from sb3_ext._errors import HubError, UsageError

LIBRARY = "sb3-ext"
PAUSES, LONGEST_PAUSE = (1, 2, 4), 60
HOW_TO_LOG_IN = "Run `hf auth login`, or set HF_TOKEN."

_Result = TypeVar("_Result")
_ONE_AT_A_TIME = threading.RLock()

logger = logging.getLogger("sb3_ext")


class UnavailableError(HubError):
    """The Hub gave no answer to the question, so one from earlier may be of use."""

    is_offline = False
    """Whether not even a connection could be made."""


class _SetbackError(Exception):
    """A fault that may pass. The client knows no such error, so it neither retries nor turns to an old download."""

    def __init__(self, reason: str, pause: int = 0) -> None:
        super().__init__(reason)
        self.pause = pause


def patiently(action: Callable[[], _Result], task: str) -> _Result:
    """Run an action that is safe to repeat.

    :param task: what follows "Cannot" in the message
    """
    pauses = list(PAUSES)
    while True:
        try:
            with _guarded_client():
                return action()
        except _SetbackError as setback:
            if setback.pause > LONGEST_PAUSE:
                raise UnavailableError(f"Cannot {task}: {setback}. Try again in {setback.pause} s.") from None
            if not pauses:
                failure = UnavailableError(f"Cannot {task}: {setback}. It was tried {len(PAUSES) + 1} times.")
                failure.is_offline = isinstance(setback.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
                raise failure from None
            pause = max(pauses.pop(0), setback.pause)
            logger.warning("Trying again in %d s: %s.", pause, setback)
            sleep(pause)
        except (UsageError, HubError):
            raise
        except (httpx2.HTTPError, OSError, ValueError, RuntimeError, KeyError, TypeError) as error:
            raise HubError(f"Cannot {task}: {_explained(error)}") from error


@contextmanager
def _guarded_client() -> Iterator[None]:
    """The shared client has no time limit. It is guarded and not replaced, since a user may have given it a proxy."""
    with _ONE_AT_A_TIME:
        client: Any = get_session()
        send = client.send
        client.send = partial(_send, send)
        try:
            yield
        finally:
            client.send = send


def _send(send: Callable[..., httpx2.Response], request: httpx2.Request, **options: Any) -> httpx2.Response:
    is_ours = request.headers.get("user-agent", "").startswith(f"{LIBRARY}/")
    # The Hub may work on a commit for a minute before it answers.
    seconds = constants.HF_HUB_DOWNLOAD_TIMEOUT * (1 if request.method in ("GET", "HEAD") else 9)
    if is_ours or request.extensions.get("timeout", {}).get("read") is None:
        request.extensions["timeout"] = httpx2.Timeout(seconds).as_dict()
    if not is_ours:  # An upload to storage, which the client retries by itself, or another thread's request.
        return send(request, **options)
    try:
        response = send(request, **options)
    except httpx2.TimeoutException as error:
        raise _SetbackError(f"the Hub did not answer within {seconds:g} s") from error
    except httpx2.TransportError as error:
        raise _SetbackError(f"the connection to the Hub failed ({error})") from error
    if (setback := _setback_in(response)) is not None:
        response.close()
        raise setback
    return response


def _setback_in(response: httpx2.Response) -> _SetbackError | None:
    status, asked = response.status_code, response.headers.get("Retry-After", "")
    pause = int(asked) if asked.isdecimal() else 0
    if status == 429:
        limit = parse_ratelimit_headers(response.headers)
        pause = limit.reset_in_seconds if limit and not limit.remaining else pause
        return _SetbackError("the Hub is limiting your requests (429)", pause)
    if status == 408 or status >= 500:
        return _SetbackError(f"the Hub has a fault ({status})", pause)
    # The client would repeat the second of these for ever.
    if status == 412 or (status == 409 and b"conflicting operation" in response.read()):
        return _SetbackError("someone else is changing the repo")
    return None


def _explained(error: BaseException) -> str:
    """The client wraps what the Hub said in errors about the cache, which would point the wrong way."""
    while not isinstance(error, httpx2.HTTPError) and error.__cause__ is not None:
        error = error.__cause__
    match error:
        case errors.GatedRepoError():
            return f"the repo is gated. Ask for access on its page. {HOW_TO_LOG_IN}"
        case errors.RepositoryNotFoundError():
            return f"there is no such repo, or it is private. For a private one you need a token. {HOW_TO_LOG_IN}"
        case errors.RevisionNotFoundError():
            return "the repo has no such branch, tag or commit."
        case errors.HfHubHTTPError(response=response, server_message=said):
            said = f" It said: {said[:300]!r}" if said else ""
            if response.status_code == 401:
                return f"the Hub does not accept your token (401). {HOW_TO_LOG_IN}"
            if response.status_code == 403:
                return f"your token has no permission for that (403).{said}"
            return f"the Hub answered with status {response.status_code}.{said}"
        case JSONDecodeError() | KeyError() | TypeError() | ValidationError():
            return "the answer is not one that the Hub would give. Check HF_ENDPOINT, and any proxy."
        case httpx2.TransportError():
            return f"a transfer stalled or broke off, and so did its retries ({error})."
    return " ".join(str(error).split())[:500]
