"""Copies a whole store. The copy is a SQLite file, whether the store is SQLite or PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlmodel import Session, SQLModel

from perdure.store import engines, migrations
from perdure.store.database import Store
from perdure.store.tables import StoreIdentityRow
from perdure.store.tables.hosts import HeartbeatRow, Uptime
from perdure.store.tables.search import TOKENS

_BATCH_SIZE = 200
_READ_TOKENS = {
    "sqlite": f"SELECT rowid, tokens FROM {TOKENS}",
    "postgresql": f"SELECT rowid, array_to_string(tsvector_to_array(tokens), ' ') FROM {TOKENS}",
}
_ADD_TOKENS = {
    "sqlite": f"INSERT INTO {TOKENS} (rowid, tokens) VALUES (:id, :tokens)",
    "postgresql": f"INSERT INTO {TOKENS} VALUES (:id, CAST(:tokens AS tsvector))",
}


def snapshot(store: Store, file: Path) -> None:
    """Writes a consistent copy of the store without delaying writers. This does blocking I/O."""
    if source := sqlite_file(store):
        copy_database(source, file)
        return
    with closing(open_file(file)) as copy:
        replace_rows(store, copy)


def sqlite_file(store: Store) -> Path | None:
    url = store.engine.url
    return Path(str(url.database)) if url.get_backend_name() == "sqlite" else None


def copy_database(source: Path, file: Path) -> None:
    """Copies a SQLite file that may be in use.

    Free pages, which hold deleted text, are left out.
    """
    with closing(sqlite3.connect(source, timeout=30)) as db:
        db.execute("VACUUM INTO ?", [str(file)])


def open_file(file: Path) -> Store:
    """Opens a SQLite file as a store, and migrates it to this release's schema."""
    engine = engines.sqlite(file)
    try:
        migrations.upgrade(engine)
        return Store(engine)
    except BaseException:
        engine.dispose()
        raise


def replace_rows(source: Store, target: Store) -> None:
    """Replaces all rows of `target` in one transaction, so an interrupted copy changes nothing."""
    source.read_now(lambda reader: target.write_now(_replace, reader.connection()))


def has_data(db: Session) -> bool:
    bookkeeping = (
        StoreIdentityRow.__tablename__,
        HeartbeatRow.__tablename__,
        Uptime.__tablename__,
    )
    tables = (t for t in SQLModel.metadata.sorted_tables if t.name not in bookkeeping)
    return any(db.connection().execute(table.select().limit(1)).first() for table in tables)


def _replace(db: Session, reader: sa.Connection) -> None:
    writer, tables = db.connection(), SQLModel.metadata.sorted_tables
    writer.execute(sa.text(f"DELETE FROM {TOKENS}"))
    for table in reversed(tables):
        writer.execute(table.delete())
    for table in tables:
        for rows in _in_parts(reader, table.select()):
            writer.execute(table.insert(), [row._asdict() for row in rows])
        if (
            writer.dialect.name == "postgresql"
            and (serial := table.autoincrement_column) is not None
        ):
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            writer.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    for rows in _in_parts(reader, sa.text(_READ_TOKENS[reader.dialect.name])):
        added = [{"id": rowid, "tokens": tokens} for rowid, tokens in rows]
        writer.execute(sa.text(_ADD_TOKENS[writer.dialect.name]), added)


def _in_parts(reader: sa.Connection, query: sa.Executable) -> Iterator[Any]:
    found = reader.execute(query, execution_options={"stream_results": True})
    yield from found.partitions(_BATCH_SIZE)
