"""Removes the undo data that no run needs any more. All functions do blocking I/O."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from sqlmodel import Session, col, select

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.errors import PerdureError
from perdure.maintenance import expiry, old_checkpoints
from perdure.store.database import Store
from perdure.store.tables import RunRow
from perdure.store.tables.pruned_runs import PrunedRunRow
from perdure.tools.sandbox import scratch
from perdure.tools.workspace.changes import finalize, storage, trash

_BATCH_SIZE = 500


def collect(settings: Settings, store: Store, before: datetime) -> int:
    """Removes the undo data of pruned and expired runs, and returns the bytes freed.

    That of deleted runs is removed if it is older than `before`. The trash has its own expiry.
    """
    with _explaining_errors(settings):
        return _remove_unneeded(settings, store, before) + old_checkpoints.trim(settings, store)


def erase(settings: Settings, runs: Collection[str]) -> None:
    """Removes all undo data of these runs, including their trash."""
    with _explaining_errors(settings):
        for run, paths in _by_run(settings).items():
            if run in runs:
                _remove(paths)
        _remove([path for path in settings.home.glob("trash/*") if path.name in runs])


def trim_old_checkpoints(settings: Settings, store: Store) -> None:
    with _explaining_errors(settings):
        old_checkpoints.trim(settings, store)


def maintain(settings: Settings, store: Store) -> None:
    """Runs the cleanup that does not depend on `retention.older_than`.

    A failure stops no other task.
    """

    def trim_own_checkpoints() -> None:
        if store.read_now(old_checkpoints.belong_to, settings):
            old_checkpoints.trim(settings, store)

    failures = []
    for task in (
        lambda: trash.expire(settings),
        lambda: scratch.remove_unused(settings),
        lambda: finalize.seal_abandoned(settings),
        lambda: _remove_unneeded(settings, store, None),
        lambda: storage.enforce_limit(settings),
        trim_own_checkpoints,
    ):
        try:
            with _explaining_errors(settings):
                task()
        except PerdureError as error:
            failures.append(error)
    if failures:
        raise failures[0]


def _remove_unneeded(settings: Settings, store: Store, before: datetime | None) -> int:
    """Removes expired undo data. That of an unknown run stays longer, as the store may be wrong."""
    found, freed, age = _by_run(settings), 0, settings.config().retention.undo
    names, before = (
        list(found),
        before
        or store.read_now(expiry.expired_before, age * expiry.FAILED_UNDO_RETENTION_MULTIPLIER),
    )
    for start in range(0, len(names), _BATCH_SIZE):
        some = names[start : start + _BATCH_SIZE]
        known, pruned = store.read_now(_known_and_pruned, some)
        unneeded = pruned | store.read_now(expiry.with_expired_undo, some, age)
        for run in some:
            if run in unneeded or (run not in known and _is_older(found[run], before)):
                freed += _remove(found[run])
    return freed


def _known_and_pruned(db: Session, runs: list[str]) -> tuple[set[str], set[str]]:
    known = db.exec(select(RunRow.id).where(col(RunRow.id).in_(runs))).all()
    pruned = db.exec(select(PrunedRunRow.run_id).where(col(PrunedRunRow.run_id).in_(runs))).all()
    return set(known), set(pruned)


def _by_run(settings: Settings) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for kind in ("journals", "records", "saved"):
        for path in settings.home.glob(f"undo/{kind}/[!.]*"):
            found.setdefault(path.name.partition(".")[0], []).append(path)
    return found


def _is_older(paths: list[Path], before: datetime) -> bool:
    with suppress(FileNotFoundError):
        return all(path.lstat().st_mtime < before.timestamp() for path in paths)
    return False


def _remove(paths: list[Path]) -> int:
    freed = 0
    for path in paths:
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                freed += sum(each.lstat().st_size for each in path.iterdir())
                disk.remove_tree(path)
                path.rmdir()  # This raises an error if something could not be removed.
            else:
                freed += path.lstat().st_size
                path.unlink()
    return freed


@contextmanager
def _explaining_errors(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise PerdureError(
            f"Undo data in {settings.home} could not be removed: {error}.",
            "Check that the home can be written and that its disk has room, and try again.",
        ) from None
