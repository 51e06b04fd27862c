"""Opens the store and runs transactions. One code path serves SQLite and PostgreSQL."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from filelock import FileLock
from sqlmodel import Session, select

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.store import engines, migrations, one_machine
from perdure.store.tables import StoreIdentityRow

P = ParamSpec("P")
T = TypeVar("T")

_CHECK_URL = "Check PERDURE_DATABASE_URL, and that the server is up and has room."
_CHECK_RIGHTS = "PERDURE_DATABASE_URL must name a database for Perdure alone, and its owner."
_LOCKED = "database is locked"
_LOCKED_FIX = "Another process holds it. If a worker is suspended, resume or end it."


class StoreUnavailable(PerdureError):
    """The database is locked, full or unreachable. Work stops, and can continue later."""


class Store:
    """Runs queries in transactions. A query is a function whose first argument is a session."""

    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine
        self._writing = threading.Lock()
        self.uuid = self.read_now(lambda db: db.exec(select(StoreIdentityRow.uuid)).one())

    @classmethod
    def open(cls, settings: Settings) -> "Store":
        """Opens the store, and creates or upgrades its schema. This does blocking I/O."""
        url = settings.get("PERDURE_DATABASE_URL")
        home = settings.folder()
        engine = engines.postgres(url) if url else engines.sqlite(home / "store.db")
        # SQLite refuses, rather than waits, when two processes switch a new file to WAL at once.
        lock = FileLock(home / "store.lock", mode=0o600)
        try:
            with _explaining_errors(engine, opening=True), lock:
                if not url:
                    held = one_machine.claim(home)
                    weakref.finalize(engine, os.close, held)
                migrations.upgrade(engine)
                return cls(engine)
        except PerdureError:
            engine.dispose()
            raise

    @property
    def has_hosts(self) -> bool:
        """Whether several hosts can share the store.

        SQLite serves one host, even if its rows were restored from a backup of several.
        """
        return self.engine.dialect.name != "sqlite"

    def task_queue(self, host: str) -> str:
        """The host's task queue.

        Its name has the store's UUID, so other stores' workers ignore it.
        """
        return f"perdure-{self.uuid}" + (f"@{host}" if self.has_hosts else "")

    def chat_queue(self, host: str) -> str:
        """The task queue for chat.

        It has its own slots in each worker, so batches cannot fill it.
        """
        return f"{self.task_queue(host)}/chat"

    async def read(
        self, query: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await asyncio.to_thread(lambda: self.read_now(query, *args, **kwargs))

    async def write(
        self, change: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `change` in one transaction, which is on disk when this returns."""
        return await asyncio.to_thread(lambda: self.write_now(change, *args, **kwargs))

    def read_now(
        self, query: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with _explaining_errors(self.engine), Session(self.engine) as db:
            engines.begin(db.connection(), writes=False)
            return query(db, *args, **kwargs)

    def write_now(
        self, change: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with (
            self._write_queue(),
            _explaining_errors(self.engine),
            Session(self.engine, expire_on_commit=False) as db,
        ):
            engines.begin(db.connection(), writes=True)
            result = change(db, *args, **kwargs)
            db.commit()
            return result

    @contextmanager
    def _write_queue(self) -> Iterator[None]:
        """Queues this process's SQLite writers, which would otherwise poll for the lock."""
        if self.has_hosts:
            yield
            return
        if not self._writing.acquire(timeout=engines.LOCK_WAIT_SECONDS):
            raise StoreUnavailable(_cause(self.engine, _LOCKED), _LOCKED_FIX)
        try:
            yield
        finally:
            self._writing.release()

    def close(self) -> None:
        self.engine.dispose()


def take_turns(db: Session, name: str, *, shared: bool = False) -> None:
    """Takes a named lock until the transaction ends. SQLite needs none, as it has one writer.

    A `shared` lock waits only for exclusive ones. To rule out a deadlock, lock in this order: a
    run, contracts by name, a principal's grants, and then a version, a `once_per` key or the period
    budgets.
    """
    if db.get_bind().dialect.name == "postgresql":
        lock = sa.func.pg_advisory_xact_lock_shared if shared else sa.func.pg_advisory_xact_lock
        db.exec(select(lock(sa.func.hashtextextended(name, 0))))


@contextmanager
def _explaining_errors(engine: sa.Engine, *, opening: bool = False) -> Iterator[None]:
    """Turns database failures into errors that give a cause and a fix.

    Once the store is open, a rejected statement is a bug, so its error is raised unchanged.
    """
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise StoreUnavailable(_cause(engine, "every connection is busy")) from error
    except sa.exc.DBAPIError as error:
        cause = _cause(engine, str(error.orig))
        is_sqlite = engine.dialect.name == "sqlite"
        if isinstance(error, sa.exc.OperationalError) or error.connection_invalidated:
            fix = "Check its permissions, and that the disk has room." if is_sqlite else _CHECK_URL
            fix = _LOCKED_FIX if _LOCKED in cause else fix
            raise StoreUnavailable(cause, fix) from error
        if is_sqlite and type(error) is sa.exc.DatabaseError:
            raise PerdureError(cause, "Restore it from a backup, or move it away.") from error
        if opening and not is_sqlite:
            raise PerdureError(cause, _CHECK_RIGHTS) from error
        raise


def _cause(engine: sa.Engine, reason: str) -> str:
    first_line = " ".join(reason.partition("\n")[0].split()).rstrip(".")
    return f"The store ({engines.address(engine)}) cannot be used: {first_line}."
