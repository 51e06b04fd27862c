"""Queries about batches."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import false
from sqlmodel import Session, col, select

from perdure.config.settings import Settings
from perdure.core.ids import PrincipalId, RunId
from perdure.store.runs import only, starts_with
from perdure.store.tables import RunRow
from perdure.store.tables.batches import BatchRow, BatchRunRow, BatchStatus


class Coordinates(NamedTuple):
    """A run's position in a batch. Each index counts from 0."""

    row: int
    model: int
    repeat: int


def coordinates(batch: BatchRow, position: int) -> Coordinates:
    row, rest = divmod(position, len(batch.models) * batch.repeat)
    return Coordinates(row, *divmod(rest, batch.repeat))


def folder_of(settings: Settings, batch_id: str) -> Path:
    """The folder that holds a batch's workspace template, and a copy of it for each run."""
    return settings.folder("batches").resolve() / batch_id


def lock(db: Session, batch_id: str) -> BatchRow:
    """Locks the batch's row. Call this before locking any run."""
    return db.get_one(BatchRow, batch_id, with_for_update=True, populate_existing=True)


def find(db: Session, principal: PrincipalId, prefix: str) -> BatchRow:
    matches = select(BatchRow).where(
        BatchRow.principal == principal, starts_with(BatchRow.id, prefix)
    )
    return only(db.exec(matches.limit(2)).all(), "batch", prefix, "perdure batch list")


def newest(db: Session, principal: PrincipalId, limit: int) -> Sequence[BatchRow]:
    query = select(BatchRow).where(BatchRow.principal == principal)
    return db.exec(query.order_by(col(BatchRow.created_at).desc()).limit(limit)).all()


def of(db: Session, principal: PrincipalId) -> Sequence[BatchRow]:
    return db.exec(select(BatchRow).where(BatchRow.principal == principal)).all()


def running(db: Session) -> Sequence[BatchRow]:
    """The running batches of all principals.

    This is for maintenance, and not for a user's query.
    """
    return db.exec(select(BatchRow).where(BatchRow.status == BatchStatus.RUNNING)).all()


def stop_all(db: Session, reason: str, of: PrincipalId | None = None) -> list[str]:
    found = [batch for batch in running(db) if of in (None, batch.principal)]
    for batch in found:
        stop(db, batch.id, batch.resumes, reason)
    return [batch.id for batch in found]


def stop(db: Session, batch_id: str, resumes: int, reason: str) -> None:
    """Stops the batch, unless it has ended or has been resumed since the caller read `resumes`."""
    batch = lock(db, batch_id)
    if batch.status is BatchStatus.RUNNING and batch.resumes == resumes:
        batch.status, batch.reason = BatchStatus.STOPPED, reason


_WITH_RUNS = select(BatchRunRow, RunRow).outerjoin(RunRow, col(RunRow.id) == BatchRunRow.run_id)


def under_way(db: Session, batch_id: str) -> Sequence[tuple[BatchRunRow, RunRow | None]]:
    query = _WITH_RUNS.where(BatchRunRow.batch_id == batch_id, col(BatchRunRow.is_over) == false())
    return db.exec(query.order_by(col(BatchRunRow.position))).all()


def trials(
    db: Session, batch_id: str, positions: range
) -> Sequence[tuple[BatchRunRow, RunRow | None]]:
    within = col(BatchRunRow.position).between(positions.start, positions.stop - 1)
    return db.exec(_WITH_RUNS.where(BatchRunRow.batch_id == batch_id, within)).all()


def run_ids(db: Session, principal: PrincipalId, prefix: str) -> Sequence[RunId]:
    """The ids of a batch's runs, in row order."""
    query = select(RunRow.id).join(BatchRunRow, col(RunRow.id) == BatchRunRow.run_id)
    query = query.where(BatchRunRow.batch_id == find(db, principal, prefix).id)
    return [RunId(each) for each in db.exec(query.order_by(col(BatchRunRow.position)))]
