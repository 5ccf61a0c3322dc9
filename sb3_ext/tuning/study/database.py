"""A study's database: opening it, locking it, and retrying through its outages."""

import logging
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import sqlalchemy
from filelock import FileLock
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy.exc import (
    ArgumentError,
    DBAPIError,
    InterfaceError,
    OperationalError,
    PendingRollbackError,
    SQLAlchemyError,
)
from tenacity import RetryCallState, RetryError, Retrying, retry_always, stop_after_delay, wait_exponential

from sb3_ext._errors import UsageError

DEFAULT_STORAGE = "sqlite:///study.db"
HEARTBEAT_SECONDS, GRACE_SECONDS, RETRY_SECONDS = 10, 60, 600

_ERRORS = (SQLAlchemyError, StorageInternalError)
_LOCK_KEY = int.from_bytes(b"sb3-ext", "big")
# Without these, a connection to a machine that has vanished hangs for hours.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
_URL_ADVICE = "Write sqlite:///FILE or postgresql://USER@HOST/DATABASE."
_Result = TypeVar("_Result")

logger = logging.getLogger("sb3_ext")


def parse_url(text: str) -> sqlalchemy.URL:
    """Parse a storage URL. No error message repeats the text, since it may hold a password."""
    try:
        url = sqlalchemy.make_url(text.strip())
    except (ArgumentError, ValueError):
        url = None
    if url is None:
        raise UsageError(f"The storage is not a database URL. {_URL_ADVICE} A journal file has no heartbeats.")
    if url.get_backend_name() == "sqlite":
        if url.host or url.username or url.database in (None, "", ":memory:"):
            raise UsageError("A SQLite URL has three slashes and then a file, as in sqlite:///study.db.")
        return url
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise UsageError(f"A study cannot be kept in {url.get_backend_name()}. {_URL_ADVICE}")
    # Part of such a password would be parsed as the host, and so appear in messages.
    if text.count("@") > 1 or re.search(r"[?&]\w*password=[^&]*@", text):
        raise UsageError("The storage URL has an @ in a user's name or a password. There, write it as %40.")
    return url.set(drivername="postgresql") if url.drivername == "postgres" else url


def without_password(text: str) -> str:
    url = parse_url(text)._replace(password=None).difference_update_query(["password", "sslpassword"])
    return text if url.get_backend_name() == "sqlite" else url.render_as_string()


class Database:
    """A connection to a storage. Messages show its ``name``, which is the URL without the password."""

    def __init__(self, text: str, *, create: bool = False, is_known: bool = False) -> None:
        """:param create: make the file and the tables if they are missing
        :param is_known: the URL has worked before, so a server that does not answer is waited for
        """
        url, self.name = parse_url(text), without_password(text)
        self._last_outage = -float("inf")
        secrets = filter(None, (url.password, *url.normalized_query.get("password", ())))
        as_typed = re.findall(r"://[^:/]*:([^@]+)@", text) + re.findall(r"password=([^&]+)", text)
        self._secrets = as_typed + [spelling for secret in secrets for spelling in (secret, quote(secret, safe=""))]
        self._file = Path(url.database or "").resolve() if url.get_backend_name() == "sqlite" else None
        options: dict[str, Any]
        if self._file is None:
            url = url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url
            options = {name: value for name, value in _POSTGRESQL_TIMEOUTS.items() if name not in url.query}
        elif self._file.is_file() or (create and self._file.parent.is_dir() and not self._file.exists()):
            url, options = url.set(database=str(self._file)), {"timeout": 60}
        else:
            missing = f"file {self._file}" if self._file.parent.is_dir() else f"folder {self._file.parent}"
            raise UsageError(f"Cannot open {self.name}: there is no {missing}.")
        self.url = url.render_as_string(hide_password=False)
        with self._raising_usage_errors():
            has_tables = self.before_work(lambda: self._connect(options)) if is_known else self._connect(options)
        if not has_tables and not create:
            raise UsageError(f"{self.name} holds no studies.")
        self.before_work(lambda: self._open_storage(options, create))

    def _connect(self, options: dict[str, Any]) -> bool:
        """Return whether Optuna's tables exist."""
        try:
            self._lock_engine = sqlalchemy.create_engine(self.url, connect_args=options, poolclass=sqlalchemy.NullPool)
        except ImportError as error:
            advice = "pip install 'sb3-ext[postgresql]'" if error.name == "psycopg" else "install it"
            raise UsageError(f"{self.name} needs the driver {error.name}: {advice}") from None
        except ValueError as error:
            raise UsageError(f"{self.name} has an option that cannot be read: {error}") from None
        # This also refuses a file that is no database, before a lock file is made beside it.
        return sqlalchemy.inspect(self._lock_engine).has_table("studies")

    def _open_storage(self, options: dict[str, Any], create: bool) -> None:
        template = self.url.replace("{", "{{").replace("}", "}}")  # Optuna calls str.format on the URL.
        engine = {"connect_args": options, "pool_pre_ping": True, "pool_size": 1}
        try:
            # Without the lock, one of two processes that create the tables at the same time would crash.
            with self.locked() if create else nullcontext(), warnings.catch_warnings():
                warnings.simplefilter("ignore", ExperimentalWarning)
                self.storage = RDBStorage(
                    template, engine, heartbeat_interval=HEARTBEAT_SECONDS, grace_period=GRACE_SECONDS
                )
        except RuntimeError as error:  # Another release of Optuna created the tables.
            raise UsageError(f"Cannot use {self.name}: {error}") from None

    def is_stored_at(self, path: Path) -> bool:
        return path.resolve() == self._file

    def close(self) -> None:
        self.storage.engine.dispose()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold a lock that all workers share. Optuna has no transaction that both counts trials and adds one."""
        if self._file is not None:
            with FileLock(f"{self._file}.lock", poll_interval=0.01):
                yield
        else:
            with self._lock_engine.begin() as connection:
                # The server must not keep the lock for a machine that has lost power.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '2min'")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK_KEY})")
                yield

    def redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(f":{secret}@", ":***@").replace(f"password={secret}", "password=***")
        return text

    def before_work(self, action: Callable[[], _Result]) -> _Result:
        """Wait for a server that has gone away. A file's errors do not pass, so they are raised as ``UsageError``."""
        with self._raising_usage_errors():
            return self.with_retries(action) if self._file is None else action()

    @contextmanager
    def _raising_usage_errors(self) -> Iterator[None]:
        """Raise database errors as ``UsageError``: before work begins, the likely cause is a mistyped URL."""
        try:
            yield
        except _ERRORS as error:
            raise UsageError(f"Cannot use {self.name}: {self._reason(error)}") from None

    def _reason(self, error: BaseException) -> str:
        cause = _database_error(error)
        return self.redacted(str(cause.orig if isinstance(cause, DBAPIError) else cause).strip().partition("\n")[0])

    @contextmanager
    def ignoring_outage(self) -> Iterator[list[str]]:
        """Leave the block without an error if the database does not answer. The yielded list then holds the reason."""
        reasons: list[str] = []
        try:
            yield reasons
        except _ERRORS as error:
            cause = _database_error(error)
            is_disconnected = isinstance(cause, DBAPIError) and cause.connection_invalidated
            if not isinstance(cause, OperationalError | InterfaceError) and not is_disconnected:
                raise
            self._last_outage = time.monotonic()
            reasons.append(self._reason(error))

    def with_retries(self, action: Callable[[], _Result], seconds: float | None = None) -> _Result:
        """Retry the action during an outage. It must be safe to repeat, since only its reply may have been lost."""
        seconds = RETRY_SECONDS if seconds is None else seconds

        def warn_once(state: RetryCallState) -> None:
            if state.attempt_number == 1:
                logger.warning("%s does not answer (%s). Trying again for %g seconds.", self.name, *reasons, seconds)

        stop, wait = stop_after_delay(seconds), wait_exponential(0.1, max=5)
        with suppress(RetryError):
            # Errors stay out of tenacity's frames, which the command line would take for a bug in the user's code.
            for attempt in Retrying(stop=stop, wait=wait, retry=retry_always, before_sleep=warn_once):
                with self.ignoring_outage() as reasons:
                    return action()
                attempt.retry_state.set_result(None)
        raise ConnectionError(f"{self.name} has not answered for {seconds:g} seconds: {reasons[0]}")

    @property
    def had_recent_outage(self) -> bool:
        """After an outage, live workers have missed their heartbeats too."""
        return time.monotonic() - self._last_outage < GRACE_SECONDS


def _database_error(error: BaseException) -> BaseException:
    error = error.__cause__ or error if isinstance(error, StorageInternalError) else error
    # When listing trials fails, Optuna queries again in the same dead transaction, which hides the first error.
    return error.__context__ or error if isinstance(error, PendingRollbackError) else error
