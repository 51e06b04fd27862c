"""Queries about idle ticks: scheduled runs that were skipped, missed or had nothing to report.

A run that put something in the inbox, or that has a verdict, is not an idle tick.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

import sqlalchemy as sa
from sqlmodel import Session, col, func, select

from perdure.core.ids import PrincipalId
from perdure.core.states import RunCause, RunStatus
from perdure.store import runs, schedules
from perdure.store.paging import Cursor, newest_first
from perdure.store.tables import RunRow
from perdure.store.tables.runs import LISTED

_IDLE = (RunStatus.SKIPPED, RunStatus.MISSED, RunStatus.NOTHING_TO_REPORT)
_WORKED = (RunStatus.SUCCEEDED, RunStatus.NOTHING_TO_REPORT, RunStatus.FAILED, RunStatus.CANCELLED)


@dataclass(frozen=True)
class IdleTickGroup:
    """One run, or consecutive idle ticks with the same result, of which `run` is the newest."""

    run: RunRow
    count: int
    since: datetime
    micro_usd: int
    unknown_micro_usd: int


def is_idle_tick() -> sa.ColumnElement[bool]:
    return sa.and_(
        col(RunRow.cause) == RunCause.SCHEDULE,
        col(RunRow.status).in_(_IDLE),
        ~col(RunRow.in_inbox),
        col(RunRow.verdict).is_(None),
    )


def last_result(db: Session, principal: PrincipalId, contract: str) -> RunRow | None:
    """The contract's newest closed run, leaving out slots that were skipped or missed."""
    real = sa.and_(schedules.real_runs(principal, contract), LISTED)
    # A query for each status finds its run in an index, past any number of skipped slots.
    found = (
        run for each in _WORKED for run in schedules.latest(db, real & (RunRow.status == each))
    )
    return max(found, key=lambda run: run.created_at, default=None)


def newest_folded(
    db: Session, principal: PrincipalId, *, contract: str | None, limit: int
) -> list[IdleTickGroup]:
    names = select(RunRow.contract).where(RunRow.principal == principal).distinct()
    each = [folds(db, principal, name) for name in ([contract] if contract else db.exec(names))]
    merged = heapq.merge(
        *each, key=lambda group: (group.run.created_at, group.run.id), reverse=True
    )
    return list(islice(merged, limit))


def folds(db: Session, principal: PrincipalId, contract: str) -> Iterator[IdleTickGroup]:
    """Yields the contract's runs, newest first, with idle ticks grouped. It queries lazily."""
    of_contract = (
        RunRow.principal == principal,
        RunRow.contract == contract,
        runs.is_listed(),
    )
    query = select(RunRow).where(*of_contract)

    def before(run: RunRow | None, *where: sa.ColumnElement[bool]) -> RunRow | None:
        cursor = Cursor(run.created_at, run.id) if run else None
        return db.exec(
            newest_first(query.where(*where), RunRow.created_at, RunRow.id, cursor, 1)
        ).first()

    earlier = before(None)
    while run := earlier:
        if not db.exec(select(is_idle_tick()).where(RunRow.id == run.id)).one():
            yield IdleTickGroup(run, 1, run.created_at, run.micro_usd, run.unknown_micro_usd)
            earlier = before(run)
            continue
        # A slot that another run blocked was never admitted, unlike one whose sources were
        # unchanged.
        admitted = col(RunRow.admitted_at)
        is_alike = sa.and_(
            is_idle_tick(),
            col(RunRow.status) == run.status,
            admitted.is_not(None) if run.admitted_at else admitted.is_(None),
        )
        earlier = before(run, ~is_alike)
        between = [col(RunRow.created_at) <= run.created_at]
        if earlier:
            between.append(col(RunRow.created_at) >= earlier.created_at)
        spend = func.sum(RunRow.micro_usd), func.sum(RunRow.unknown_micro_usd)
        totals = select(
            func.count(), func.min(func.coalesce(RunRow.slot, RunRow.created_at)), *spend
        )
        count, since, known, unknown = db.exec(totals.where(*of_contract, is_alike, *between)).one()
        yield IdleTickGroup(run, count, since, int(known), int(unknown))
