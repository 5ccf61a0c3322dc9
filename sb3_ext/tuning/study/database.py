"""The database behind a study: opening it, taking turns at it, and outlasting its outages."""

import logging
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import sqlalchemy
from filelock import FileLock
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError, SQLAlchemyError

from sb3_ext._errors import UsageError

DEFAULT_STORAGE = "sqlite:///study.db"
HEARTBEAT_SECONDS, GRACE_SECONDS, PATIENCE_SECONDS = 10, 60, 600

_ERRORS = (SQLAlchemyError, StorageInternalError)
_LOCK_KEY = int.from_bytes(b"sb3-ext", "big")
# Without these, a connection to a machine that has vanished hangs for hours.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
_FORMS = "Write sqlite:///FILE or postgresql://USER@HOST/DATABASE."
_Result = TypeVar("_Result")

logger = logging.getLogger("sb3_ext")


def parse_url(text: str) -> sqlalchemy.URL:
    """No message repeats the text, which may hold a password."""
    try:
        url = sqlalchemy.make_url(text.strip())
    except (ArgumentError, ValueError):
        url = None
    if url is None:
        raise UsageError(f"The storage is not a database URL. {_FORMS} A journal file has no heartbeats.")
    if url.get_backend_name() == "sqlite":
        if url.host or url.username or url.database in (None, "", ":memory:"):
            raise UsageError("A SQLite URL has three slashes and then a file, as in sqlite:///study.db.")
        return url
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise UsageError(f"A study cannot be kept in {url.get_backend_name()}. {_FORMS}")
    if text.count("@") > 1 or re.search(r"[?&]\w*password=[^&]*@", text):  # A part of it would be shown as the host.
        raise UsageError("The storage URL has an @ in a user's name or a password. There, write it as %40.")
    return url.set(drivername="postgresql") if url.drivername == "postgres" else url


def without_password(text: str) -> str:
    url = parse_url(text)._replace(password=None).difference_update_query(["password", "sslpassword"])
    return text if url.get_backend_name() == "sqlite" else url.render_as_string()


class Database:
    def __init__(self, text: str, *, create: bool = False) -> None:
        """:param create: make the file and the tables, if they are missing"""
        url, self.shown = parse_url(text), without_password(text)
        self._last_outage = -float("inf")
        secrets = filter(None, (url.password, *url.normalized_query.get("password", ())))
        typed = re.findall(r"://[^:/]*:([^@]+)@", text) + re.findall(r"password=([^&]+)", text)  # Escaped in any way.
        self._secrets = typed + [spelling for secret in secrets for spelling in (secret, quote(secret, safe=""))]
        self._file = Path(url.database or "").resolve() if url.get_backend_name() == "sqlite" else None
        options: dict[str, Any]
        if self._file is None:
            url = url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url
            options = {name: value for name, value in _POSTGRESQL_TIMEOUTS.items() if name not in url.query}
        elif self._file.is_file() or (create and self._file.parent.is_dir() and not self._file.exists()):
            url, options = url.set(database=str(self._file)), {"timeout": 60}
        else:
            missing = f"file {self._file}" if self._file.parent.is_dir() else f"folder {self._file.parent}"
            raise UsageError(f"Cannot open {self.shown}: there is no {missing}.")
        self.url = url.render_as_string(hide_password=False)
        with self.refusing_errors():
            self._connect(options, create)

    def _connect(self, options: dict[str, Any], create: bool) -> None:
        try:
            self._locking = sqlalchemy.create_engine(self.url, connect_args=options, poolclass=sqlalchemy.NullPool)
        except ImportError as error:
            advice = "pip install 'sb3-ext[postgresql]'" if error.name == "psycopg" else "install it"
            raise UsageError(f"{self.shown} needs the driver {error.name}: {advice}") from None
        except ValueError as error:
            raise UsageError(f"{self.shown} has an option that cannot be read: {error}") from None
        # This also refuses a file that is no database, before a lock file is made beside it.
        if not sqlalchemy.inspect(self._locking).has_table("studies") and not create:
            raise UsageError(f"{self.shown} holds no studies.")
        with (
            self.locked() if create else nullcontext()
        ):  # Of two processes that create the tables at once, one crashes.
            self.storage = self._open(options)

    def _open(self, options: dict[str, Any]) -> RDBStorage:
        template = self.url.replace("{", "{{").replace("}", "}}")  # Optuna formats it.
        engine = {"connect_args": options, "pool_pre_ping": True, "pool_size": 1}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ExperimentalWarning)
                return RDBStorage(template, engine, heartbeat_interval=HEARTBEAT_SECONDS, grace_period=GRACE_SECONDS)
        except RuntimeError as error:  # The tables are another release's.
            raise UsageError(f"Cannot use {self.shown}: {error}") from None

    def is_in(self, path: Path) -> bool:
        return path.resolve() == self._file

    def close(self) -> None:
        self.storage.engine.dispose()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep all other workers waiting. Optuna has no transaction that both counts trials and adds one."""
        if self._file is not None:
            with FileLock(f"{self._file}.lock", poll_interval=0.01):
                yield
        else:
            with self._locking.begin() as connection:
                # The server must not keep the lock for a machine that has lost power.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '2min'")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK_KEY})")
                yield

    def redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(f":{secret}@", ":***@").replace(f"password={secret}", "password=***")
        return text

    @contextmanager
    def refusing_errors(self) -> Iterator[None]:
        """Before any work is done, a database that does not answer is most likely a mistyped one."""
        try:
            yield
        except _ERRORS as error:
            raise UsageError(f"Cannot use {self.shown}: {self._reason(error)}") from None

    def _reason(self, error: BaseException) -> str:
        cause = _database_error(error)
        return self.redacted(str(cause.orig if isinstance(cause, DBAPIError) else cause).strip().partition("\n")[0])

    @contextmanager
    def skipping_outage(self) -> Iterator[list[str]]:
        """Leave the block if the database does not answer. The list then holds the reason."""
        reasons: list[str] = []
        try:
            yield reasons
        except _ERRORS as error:
            cause = _database_error(error)
            if not isinstance(cause, OperationalError | InterfaceError) and not _lost_connection(cause):
                raise
            self._last_outage = time.monotonic()
            reasons.append(self._reason(error))

    def patiently(self, action: Callable[[], _Result], seconds: float | None = None) -> _Result:
        """Repeat the action through an outage. It must be safe to repeat, since an answer can be lost too."""
        seconds = PATIENCE_SECONDS if seconds is None else seconds
        deadline, pause = time.monotonic() + seconds, 0.0
        while True:
            with self.skipping_outage() as reasons:
                return action()
            if time.monotonic() >= deadline:
                raise ConnectionError(f"{self.shown} has not answered for {seconds:g} seconds: {reasons[0]}")
            if not pause:
                logger.warning("%s does not answer (%s). Trying again for %g seconds.", self.shown, *reasons, seconds)
            time.sleep(pause := min(2 * pause or 0.1, 5))

    @property
    def was_lately_out(self) -> bool:
        """If so, live workers too have missed their heartbeats."""
        return time.monotonic() - self._last_outage < GRACE_SECONDS


def _database_error(error: BaseException) -> BaseException:
    return error.__cause__ or error if isinstance(error, StorageInternalError) else error


def _lost_connection(error: BaseException) -> bool:
    return isinstance(error, DBAPIError) and error.connection_invalidated
