"""Data that expires by default: the rows of idle ticks, and the undo data of old runs."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, delete, select

from perdure.core.clock import now
from perdure.core.ids import RunId
from perdure.core.states import EffectRole, EffectState, RunStatus
from perdure.maintenance import pruning
from perdure.store.database import Store
from perdure.store.idle_ticks import is_idle_tick
from perdure.store.tables import (
    AttemptRow,
    ContractVersionRow,
    EffectRow,
    EventRow,
    RunRow,
    ScheduleRow,
    SourceSnapshotRow,
    StoreIdentityRow,
)
from perdure.store.tables.pruned_runs import PrunedRunRow
from perdure.tools.base import EffectClass

NEWEST_RUNS_KEPT = 100
"""How many of each job's runs never expire, so that a job that runs seldom keeps its record."""

FAILED_UNDO_RETENTION_MULTIPLIER = 3
"""Undo data is kept this many times longer after a failed undo, as it may hold the only copies."""

_BATCH_SIZE = 500
_UNSETTLED = (EffectState.STARTED, EffectState.IN_DOUBT)
_LONG_AGO = timedelta(days=36_500)


def starts_at(db: Session) -> datetime | None:
    return db.exec(select(StoreIdentityRow.expiry_starts_at)).one()


def expired_before(db: Session, age: timedelta) -> datetime:
    """The time before which data of this maximum age has expired.

    In a store from a release without expiry, nothing expires until `age` after the upgrade.
    """
    moment, start = now() - min(age, _LONG_AGO), starts_at(db)
    return now() - _LONG_AGO if start and moment < start else moment


async def remove_idle_ticks(store: Store, age: timedelta) -> int:
    """Deletes old idle ticks.

    One that a budget or a stop rule counts is pruned, and keeps its row.
    """
    before, removed = await store.read(expired_before, age), 0
    for schedule in await store.read(lambda db: db.exec(select(ScheduleRow)).all()):
        while due := await store.read(_due_ticks, schedule, before):
            if not (count := await store.write(_remove_ticks, schedule, due, before)):
                break
            removed += count
    return removed


def _due_ticks(db: Session, schedule: ScheduleRow, before: datetime) -> Sequence[RunId]:
    of_contract = (
        col(RunRow.principal) == schedule.principal,
        col(RunRow.contract) == schedule.contract,
    )
    newest = select(RunRow.created_at).where(*of_contract).order_by(col(RunRow.created_at).desc())
    if (oldest_kept := db.exec(newest.offset(NEWEST_RUNS_KEPT - 1).limit(1)).first()) is None:
        return []
    did_something = sa.exists().where(
        col(EffectRow.run_id) == RunRow.id,
        (col(EffectRow.effect_class) != EffectClass.READ.value)
        | col(EffectRow.state).in_(_UNSETTLED)
        | col(EffectRow.once_key).is_not(None),
    )
    is_pruned = sa.exists().where(col(PrunedRunRow.run_id) == RunRow.id)
    query = select(RunRow.id).where(
        *of_contract,
        col(RunRow.created_at) < min(before, oldest_kept),
        col(RunRow.ended_at) < before,
        is_idle_tick(),
        ~did_something,
        ~sa.exists().where(col(aliased(RunRow).parent_id) == RunRow.id),
        ~(is_pruned & _is_counted(db, schedule)),
    )
    return [RunId(each) for each in db.exec(query.limit(_BATCH_SIZE))]


def _is_counted(db: Session, schedule: ScheduleRow) -> sa.ColumnElement[bool]:
    was_paid_for = sa.exists().where(col(AttemptRow.run_id) == RunRow.id) | (
        col(RunRow.model_calls) > 0
    )
    if db.get_one(ContractVersionRow, schedule.version_id).body.get("stop", {}).get("runs"):
        return sa.or_(was_paid_for, col(RunRow.status) == RunStatus.NOTHING_TO_REPORT)
    return was_paid_for


def _remove_ticks(
    db: Session, schedule: ScheduleRow, due: Sequence[RunId], before: datetime
) -> int:
    still_due = col(RunRow.id).in_(due), is_idle_tick()
    worked = select(RunRow.id).where(*still_due, RunRow.status == RunStatus.NOTHING_TO_REPORT)
    pruned = {each for each in db.exec(worked).all() if pruning.prune_run(db, RunId(each), before)}
    has_ledger = sa.exists().where(col(EffectRow.run_id) == RunRow.id)
    uncounted = select(RunRow.id).where(*still_due, ~_is_counted(db, schedule), ~has_ledger)
    gone = db.exec(uncounted.with_for_update()).all()
    for table in (EventRow, SourceSnapshotRow, PrunedRunRow):
        db.exec(delete(table).where(col(table.run_id).in_(gone)))
    db.exec(delete(RunRow).where(col(RunRow.id).in_(gone)))
    return len({*pruned, *gone})


def with_expired_undo(db: Session, runs: Collection[str], age: timedelta) -> set[str]:
    """Those of `runs` whose undo data has expired. Each attempt to undo a run resets its age."""
    before, long_before = (
        expired_before(db, age),
        expired_before(db, FAILED_UNDO_RETENTION_MULTIPLIER * age),
    )

    def has_effect(*where: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        return sa.exists().where(col(EffectRow.run_id) == RunRow.id, *where)

    def is_untouched_since(moment: datetime) -> sa.ColumnElement[bool]:
        tried = sa.func.coalesce(EffectRow.settled_at, EffectRow.created_at) >= moment
        return (col(RunRow.ended_at) < moment) & ~has_effect(
            col(EffectRow.role) == EffectRole.UNDO, tried
        )

    state = col(EffectRow.state)
    query = select(RunRow.id).where(
        col(RunRow.id).in_(runs),
        is_untouched_since(before),
        ~has_effect(state.in_(_UNSETTLED), col(EffectRow.role) != EffectRole.DELIVERY),
        ~has_effect(state == EffectState.COMPENSATION_FAILED) | is_untouched_since(long_before),
    )
    return set(db.exec(query))
