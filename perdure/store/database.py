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
_END_ITS_HOLDER = "Another process holds it. If a worker is suspended, resume or end it."


class StoreUnavailable(PerdureError):
    """The database is locked, full or out of reach. Work stops, and can go on later."""


class Store:
    """A query is a plain function whose first argument is a session."""

    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine
        self._writing = threading.Lock()
        self.uuid = self.read_now(lambda db: db.exec(select(StoreIdentityRow.uuid)).one())

    @classmethod
    def open(cls, settings: Settings) -> "Store":
        """Creates or upgrades the schema if need be. Blocks."""
        url = settings.get("PERDURE_DATABASE_URL")
        home = settings.folder()
        engine = engines.postgres(url) if url else engines.sqlite(home / "store.db")
        # SQLite refuses, rather than waits, when two processes switch a new file to WAL at once.
        lock = FileLock(home / "store.lock", mode=0o600)
        try:
            with _explained(engine, opening=True), lock:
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
        """SQLite serves one, whatever its rows say: they may come from a backup of several."""
        return self.engine.dialect.name != "sqlite"

    def task_queue(self, host: str) -> str:
        """Contains the UUID, so that a worker on another database takes no work."""
        return f"perdure-{self.uuid}" + (f"@{host}" if self.has_hosts else "")

    def chat_queue(self, host: str) -> str:
        """Has slots of its own in each worker, which no batch can fill."""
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
        with _explained(self.engine), Session(self.engine) as db:
            engines.begin(db.connection(), writes=False)
            return query(db, *args, **kwargs)

    def write_now(
        self, change: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with (
            self._in_line(),
            _explained(self.engine),
            Session(self.engine, expire_on_commit=False) as db,
        ):
            engines.begin(db.connection(), writes=True)
            result = change(db, *args, **kwargs)
            db.commit()
            return result

    @contextmanager
    def _in_line(self) -> Iterator[None]:
        """SQLite's writers poll for its lock, and sleep on while it is free. These queue."""
        if self.has_hosts:
            yield
            return
        if not self._writing.acquire(timeout=engines.LOCK_WAIT_SECONDS):
            raise StoreUnavailable(_cause(self.engine, _LOCKED), _END_ITS_HOLDER)
        try:
            yield
        finally:
            self._writing.release()

    def close(self) -> None:
        self.engine.dispose()


def take_turns(db: Session, name: str, *, shared: bool = False) -> None:
    """Makes transactions that give the same name wait for each other. SQLite's always do.

    Those that say `shared` wait only for those that do not. To rule out a deadlock, lock in this
    order: a run, contracts by name, a principal's grants, and then a version, a `once_per`
    key or the period budgets.
    """
    if db.get_bind().dialect.name == "postgresql":
        lock = sa.func.pg_advisory_xact_lock_shared if shared else sa.func.pg_advisory_xact_lock
        db.exec(select(lock(sa.func.hashtextextended(name, 0))))


@contextmanager
def _explained(engine: sa.Engine, *, opening: bool = False) -> Iterator[None]:
    """Once the store is open, a statement that is refused is a bug, and is left as one."""
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise StoreUnavailable(_cause(engine, "every connection is busy")) from error
    except sa.exc.DBAPIError as error:
        cause = _cause(engine, str(error.orig))
        is_sqlite = engine.dialect.name == "sqlite"
        if isinstance(error, sa.exc.OperationalError) or error.connection_invalidated:
            fix = "Check its permissions, and that the disk has room." if is_sqlite else _CHECK_URL
            fix = _END_ITS_HOLDER if _LOCKED in cause else fix
            raise StoreUnavailable(cause, fix) from error
        if is_sqlite and type(error) is sa.exc.DatabaseError:
            raise PerdureError(cause, "Restore it from a backup, or move it away.") from error
        if opening and not is_sqlite:
            raise PerdureError(cause, _CHECK_RIGHTS) from error
        raise


def _cause(engine: sa.Engine, reason: str) -> str:
    first_line = " ".join(reason.partition("\n")[0].split()).rstrip(".")
    return f"The store ({engines.address(engine)}) cannot be used: {first_line}."
