"""Erases the bytes of deleted rows from a SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from perdure.core.errors import PerdureError

_LOCK_WAIT_SECONDS = 30
_FIX = "Close other programs that have it open, see that the disk has room, and delete again."


def scrub(path: Path) -> None:
    """Rewrites the file. This does blocking I/O, and other writers wait until it is done."""
    try:
        with closing(sqlite3.connect(path, _LOCK_WAIT_SECONDS, isolation_level=None)) as db:
            # `secure_delete` misses the copies that a row leaves when it moves between pages.
            db.execute("VACUUM")
            while (result := db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone())[0]:
                # Minus one means that another checkpoint is under way, which is not waited for.
                if result[1] != -1:
                    raise sqlite3.OperationalError("a reader holds on to its log")
    except sqlite3.Error as error:
        raise PerdureError(f"Deleted text may still be in {path}: {error}.", _FIX) from error
