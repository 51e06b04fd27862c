"""Makes each new SQLite store as a copy of one that was migrated, which is ten times as quick.

A store that already has tables is migrated as usual, and so is every store of a cold start.
"""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from uuid import uuid4

from perdure.store import engines, migrations

_migrate = migrations.upgrade


def copied():
    return patch.object(migrations, "upgrade", _copy_or_migrate)


@cache
def template():
    with TemporaryDirectory() as folder:
        engine = engines.sqlite(Path(folder, "store.db"))
        _migrate(engine)
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=DELETE")  # Memory has no WAL.
        engine.dispose()
        return Path(folder, "store.db").read_bytes()


def _copy_or_migrate(engine):
    if engine.name == "sqlite":
        with engine.connect() as connection:
            if not connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
                with closing(sqlite3.connect(":memory:", isolation_level=None)) as source:
                    source.deserialize(template())
                    source.execute("UPDATE identity SET uuid = ?", [str(uuid4())])
                    source.backup(connection.connection.driver_connection)
    _migrate(engine)
