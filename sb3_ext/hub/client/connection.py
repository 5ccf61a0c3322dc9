"""Timeouts and retries for requests to the Hub, and a plain message for each way in which they fail."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from json import JSONDecodeError
from time import sleep, time
from typing import Any, TypeVar

import httpx2
from huggingface_hub import constants, errors, get_session
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from pydantic import ValidationError
from tenacity import Retrying, retry_if_exception, stop_after_attempt

from sb3_ext._errors import HubError, UsageError

LIBRARY = "sb3-ext"
MAX_ATTEMPTS = 4
MAX_WAIT_SECONDS = 300  # The Hub's rate limits last this long at most.
HOW_TO_LOG_IN = "Run `hf auth login`, or set HF_TOKEN."

_Result = TypeVar("_Result")
_SESSION_LOCK = threading.RLock()

logger = logging.getLogger("sb3_ext")


class UnavailableError(HubError):
    """The Hub gave no answer, so the caller may want to use a cached one."""


class OfflineError(UnavailableError):
    """No connection to the Hub could be made, or ``HF_HUB_OFFLINE`` forbids one."""


class _TransientError(Exception):
    """A fault that is worth a retry. huggingface_hub does not catch it, so it neither retries nor uses its cache."""

    def __init__(self, reason: str, retry_after: int = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


def with_retries(action: Callable[[], _Result], task: str, max_wait: int = MAX_WAIT_SECONDS) -> _Result:
    """Run an action that is safe to repeat, and turn its failure into a ``HubError`` that says "Cannot {task}"."""
    retrying = Retrying(
        retry=retry_if_exception(lambda e: isinstance(e, _TransientError) and e.retry_after <= max_wait),
        stop=stop_after_attempt(MAX_ATTEMPTS),
        wait=_seconds_to_wait,
        before_sleep=_log_retry,
        sleep=sleep,
        reraise=True,
    )
    try:
        return retrying(_patched_session()(action))
    except _TransientError as error:
        if error.retry_after > max_wait:
            raise UnavailableError(f"Cannot {task}: {error}. Try again in {error.retry_after} s.") from None
        is_offline = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        message = f"Cannot {task}: {error}. It was tried {MAX_ATTEMPTS} times."
        raise (OfflineError if is_offline else UnavailableError)(message) from None
    except (UsageError, HubError):
        raise
    except (httpx2.HTTPError, OSError, ValueError, RuntimeError, KeyError, TypeError) as error:
        raise HubError(f"Cannot {task}: {_explain(error)}") from error


def _seconds_to_wait(state: Any) -> float:
    return float(max(2 ** (state.attempt_number - 1), state.outcome.exception().retry_after))


def _log_retry(state: Any) -> None:
    logger.warning("Trying again in %d s: %s.", state.upcoming_sleep, state.outcome.exception())


@contextmanager
def _patched_session() -> Iterator[None]:
    """Give huggingface_hub's shared session a timeout. It is patched and not replaced, as it may have a proxy.

    Xet is switched off meanwhile. It works outside that session, and its own time limits miss a step of an upload.
    """
    with _SESSION_LOCK:
        session: Any = get_session()
        send, was_xet_disabled = session.send, constants.HF_HUB_DISABLE_XET
        session.send, constants.HF_HUB_DISABLE_XET = partial(_send, send), True
        try:
            yield
        finally:
            session.send, constants.HF_HUB_DISABLE_XET = send, was_xet_disabled


def _send(send: Callable[..., httpx2.Response], request: httpx2.Request, **options: Any) -> httpx2.Response:
    is_ours = request.headers.get("user-agent", "").startswith(f"{LIBRARY}/")
    # The Hub may work on a commit for a minute before it answers.
    seconds = constants.HF_HUB_DOWNLOAD_TIMEOUT * (1 if request.method in ("GET", "HEAD") else 9)
    if is_ours or request.extensions.get("timeout", {}).get("read") is None:
        request.extensions["timeout"] = httpx2.Timeout(seconds).as_dict()
    if not is_ours:  # It is another thread's request, or an upload to storage, which huggingface_hub retries itself.
        try:
            return send(request, **options)
        except httpx2.ConnectError as error:
            if request.method != "PUT":
                raise
            # After a ConnectError it would retry the upload in a new session, which has no timeout.
            raise httpx2.NetworkError(str(error), request=request) from error
    try:
        response = send(request, **options)
    except httpx2.TimeoutException as error:
        raise _TransientError(f"the Hub did not answer within {seconds:g} s") from error
    except httpx2.TransportError as error:
        raise _TransientError(f"the connection to the Hub failed ({error})") from error
    if (transient := _transient_error(response)) is not None:
        response.close()
        raise transient
    return response


def _transient_error(response: httpx2.Response) -> _TransientError | None:
    status, retry_after = response.status_code, _seconds_in(response.headers.get("Retry-After", ""))
    if status == 429:
        limit = parse_ratelimit_headers(response.headers)
        retry_after = limit.reset_in_seconds if limit and not limit.remaining else retry_after
        return _TransientError("the Hub is limiting your requests (429)", retry_after)
    if status == 408 or status >= 500:
        return _TransientError(f"the Hub has a fault ({status})", retry_after)
    # huggingface_hub would retry a conflict (409) forever.
    if status == 412 or (status == 409 and b"conflicting operation" in response.read()):
        return _TransientError("someone else is changing the repo")
    return None


def _seconds_in(retry_after: str) -> int:
    """Read a ``Retry-After`` header, which gives either seconds or a date."""
    with suppress(ValueError, OverflowError):
        return math.ceil(parsedate_to_datetime(retry_after).timestamp() - time())
    return int(retry_after) if retry_after.isdecimal() else 0


def _explain(error: BaseException) -> str:
    """Describe the root cause, since huggingface_hub wraps the Hub's answer in misleading errors about its cache."""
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
