"""Opens Hermes's `state.db` without SQLite making a file, a lock or a checkpoint beside it."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.extras.hermes_import.source import HermesHome

FILE = "state.db"

_LOGS = ("-wal", "-journal")
_TRIES = 5


@contextmanager
def opened(source: HermesHome, file: Path) -> Iterator[sqlite3.Connection]:
    """Opens the database without changing it. Raises UsageError, OSError and sqlite3.Error."""
    if not file.is_file():
        raise UsageError("It is not a file.")
    logs = {ending: source.find(f"{file}{ending}") for ending in _LOGS}
    parts = {ending: log for ending, log in logs.items() if log and log.is_file()}
    with ExitStack() as stack:
        address = f"{file.as_uri()}?immutable=1"
        if parts:
            # An immutable database is read without its log, which holds the newest messages.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="hermes-"))
            address = _copy({"": file, **parts}, Path(scratch)).as_uri()
        db = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
        db.text_factory = lambda data: data.decode(errors="replace")
        db.row_factory = sqlite3.Row
        yield db


def rows(db: sqlite3.Connection, query: str, *values: object) -> Iterator[JsonObject]:
    """A query's rows as mappings, since other versions of Hermes have other columns."""
    return map(dict, db.execute(query, values))


def _copy(parts: dict[str, Path], folder: Path) -> Path:
    def stamp() -> tuple[int, int]:
        status = parts[""].stat()
        return status.st_mtime_ns, status.st_size

    for _ in range(_TRIES):
        before = stamp()
        for ending, part in parts.items():
            shutil.copyfile(part, folder / f"{FILE}{ending}")
        # Otherwise a checkpoint came in between, and the copies would not match.
        if stamp() == before:
            return folder / FILE
    raise UsageError("Hermes keeps writing to it.", "Stop Hermes, and import again.")
