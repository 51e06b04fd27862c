"""What expires with no setting: the rows of idle ticks, and the undo data of old runs."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlmodel import Session, col, delete, select

from perdure.core.clock import now
from perdure.core.ids import RunId
from perdure.core.states import EffectState, Role, RunStatus
from perdure.keeping import pruning
from perdure.store.database import Store
from perdure.store.idle_ticks import is_idle_tick
from perdure.store.tables import Attempt, Effect, Event, Identity, Run, Schedule, Snapshot, Version
from perdure.store.tables.remnants import Remnant
from perdure.tools.base import EffectClass

NEWEST_RUNS_KEPT = 100
"""Of each job, so that one that runs seldom keeps its recent record."""

FAILED_UNDO_FACTOR = 3
"""After a failed undo the saved files may be the only copies, so they stay so many times longer."""

_AT_ONCE = 500
_UNSETTLED = (EffectState.STARTED, EffectState.IN_DOUBT)
_LONG_AGO = timedelta(days=36_500)


def starts_at(db: Session) -> datetime | None:
    return db.exec(select(Identity.expiry_starts_at)).one()


def cutoff(db: Session, age: timedelta) -> datetime:
    """What is from before then has expired. What predates the upgrade ages from the upgrade."""
    moment, start = now() - min(age, _LONG_AGO), starts_at(db)
    return now() - _LONG_AGO if start and moment < start else moment


async def remove_idle_ticks(store: Store, age: timedelta) -> int:
    """Deletes them. One that a budget or a stop rule counts is pruned, and keeps its row."""
    before, removed = await store.read(cutoff, age), 0
    for schedule in await store.read(lambda db: db.exec(select(Schedule)).all()):
        while due := await store.read(_due_ticks, schedule, before):
            if not (count := await store.write(_remove_ticks, schedule, due, before)):
                break
            removed += count
    return removed


def _due_ticks(db: Session, schedule: Schedule, before: datetime) -> Sequence[RunId]:
    its = col(Run.principal) == schedule.principal, col(Run.contract) == schedule.contract
    newest = select(Run.created_at).where(*its).order_by(col(Run.created_at).desc())
    if (oldest_kept := db.exec(newest.offset(NEWEST_RUNS_KEPT - 1).limit(1)).first()) is None:
        return []
    did_something = sa.exists().where(
        col(Effect.run_id) == Run.id,
        (col(Effect.effect_class) != EffectClass.READ.value)
        | col(Effect.state).in_(_UNSETTLED)
        | col(Effect.once_key).is_not(None),
    )
    is_pruned = sa.exists().where(col(Remnant.run_id) == Run.id)
    query = select(Run.id).where(
        *its,
        col(Run.created_at) < min(before, oldest_kept),
        col(Run.ended_at) < before,
        is_idle_tick(),
        ~did_something,
        ~(is_pruned & _is_counted(db, schedule)),
    )
    return [RunId(each) for each in db.exec(query.limit(_AT_ONCE))]


def _is_counted(db: Session, schedule: Schedule) -> sa.ColumnElement[bool]:
    was_paid_for = sa.exists().where(col(Attempt.run_id) == Run.id) | (col(Run.model_calls) > 0)
    if db.get_one(Version, schedule.version_id).body.get("stop", {}).get("runs"):
        return sa.or_(was_paid_for, col(Run.status) == RunStatus.NOTHING_TO_REPORT)
    return was_paid_for


def _remove_ticks(db: Session, schedule: Schedule, due: Sequence[RunId], before: datetime) -> int:
    still_due = col(Run.id).in_(due), is_idle_tick()
    worked = select(Run.id).where(*still_due, Run.status == RunStatus.NOTHING_TO_REPORT)
    pruned = {each for each in db.exec(worked).all() if pruning.hollow(db, RunId(each), before)}
    has_ledger = sa.exists().where(col(Effect.run_id) == Run.id)
    uncounted = select(Run.id).where(*still_due, ~_is_counted(db, schedule), ~has_ledger)
    gone = db.exec(uncounted.with_for_update()).all()
    for table in (Event, Snapshot, Remnant):
        db.exec(delete(table).where(col(table.run_id).in_(gone)))
    db.exec(delete(Run).where(col(Run.id).in_(gone)))
    return len({*pruned, *gone})


def with_expired_undo(db: Session, runs: Collection[str], age: timedelta) -> set[str]:
    """Of these runs. Each attempt to undo one starts its time afresh."""
    before, long_before = cutoff(db, age), cutoff(db, FAILED_UNDO_FACTOR * age)

    def has_effect(*where: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        return sa.exists().where(col(Effect.run_id) == Run.id, *where)

    def is_untouched_since(moment: datetime) -> sa.ColumnElement[bool]:
        tried = sa.func.coalesce(Effect.settled_at, Effect.created_at) >= moment
        return (col(Run.ended_at) < moment) & ~has_effect(col(Effect.role) == Role.UNDO, tried)

    state = col(Effect.state)
    query = select(Run.id).where(
        col(Run.id).in_(runs),
        is_untouched_since(before),
        ~has_effect(state.in_(_UNSETTLED), col(Effect.role) != Role.DELIVERY),
        ~has_effect(state == EffectState.COMPENSATION_FAILED) | is_untouched_since(long_before),
    )
    return set(db.exec(query))
