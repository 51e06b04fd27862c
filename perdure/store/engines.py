"""Connects to SQLite or PostgreSQL, set up so that both give the same guarantees."""

import json
import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from perdure.core import optional_libraries
from perdure.core.errors import PerdureError, UsageError
from perdure.core.masking import storable

LOCK_WAIT_SECONDS = 30
_POSTGRES_LIMITS = {
    # A worker that freezes inside a transaction must not hold its locks for ever.
    "idle_in_transaction_session_timeout": "30s",
    # This is the shorter limit, or each waiting connection of a frozen worker would get the lock in
    # turn and hold it for another 30 s.
    "lock_timeout": "20s",
}
_EXAMPLE = "Write it as postgresql://USER:PASSWORD@HOST/DATABASE."


def sqlite(path: Path) -> sa.Engine:
    engine = _create(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
        max_overflow=-1,
        # The connection that wrote last is the only one whose page cache is still good.
        pool_use_lifo=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        path.chmod(0o600)
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def postgres(url: str) -> sa.Engine:
    try:
        engine = _create(
            _parse(url).set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": 10},
            pool_pre_ping=True,
            # This overrides the server's default: a writer must see what was committed while it
            # waited for a lock.
            isolation_level="READ COMMITTED",
        )
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("PERDURE_DATABASE_URL is not a URL.", _EXAMPLE) from None
    except ImportError:
        raise PerdureError(
            "PERDURE_DATABASE_URL is set, but the PostgreSQL driver is not installed.",
            optional_libraries.note_missing("postgres"),
        ) from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        for name, limit in _POSTGRES_LIMITS.items():
            connection.execute(f"SET {name} = '{limit}'")
        connection.commit()

    return engine


def begin(connection: sa.Connection, *, writes: bool) -> None:
    """Starts a transaction. All the queries of a read-only one see the same snapshot."""
    if connection.dialect.name == "sqlite":
        # A transaction that starts as a reader fails at once, without waiting, if it later writes.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
    elif not writes:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")


def address(engine: sa.Engine) -> str:
    """The database's address, safe to show.

    The URL's query is left out, as it can hold a password.
    """
    if engine.dialect.name == "sqlite":
        return str(engine.url.database)
    return str(engine.url.set(drivername="postgresql", query={}))


def _parse(url: str) -> sa.URL:
    parsed = sa.make_url(url)
    if parsed.get_backend_name() not in ("postgres", "postgresql"):
        raise UsageError("PERDURE_DATABASE_URL does not name a PostgreSQL database.", _EXAMPLE)
    # The rest of such a password would be taken for the host's name, and looked up, and shown.
    if parsed.password is not None and url.split(":", 2)[2].count("@") > 1:
        raise UsageError(
            "PERDURE_DATABASE_URL has more than one `@`.", "In a password, write `@` as `%40`."
        )
    return parsed


def _create(url: sa.URL, **options: Any) -> sa.Engine:
    """Creates an engine that cleans up values which the database would reject.

    Otherwise such a value could lose the record of an effect that has happened.
    """
    engine = sa.create_engine(url, json_serializer=_strict_json, **options)

    # These two events belong to the dialect. A listener on the connection would slow every call
    # down.
    @sa.event.listens_for(engine, "do_execute")
    def execute(cursor: Any, statement: str, parameters: Any, _context: Any) -> bool:
        cursor.execute(statement, _storable(parameters))
        return True

    @sa.event.listens_for(engine, "do_executemany")
    def execute_many(cursor: Any, statement: str, parameters: Any, _context: Any) -> bool:
        cursor.executemany(statement, _storable(parameters))
        return True

    return engine


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() and "\0" not in value else storable(value)
    if isinstance(value, dict):
        return {name: _storable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_storable, value))
    return value


def _strict_json(value: Any) -> str:
    """Serializes to JSON, with NaN and Infinity as strings, since JSON has no such numbers."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=str))
