"""Queries for the list of runs. Each reads a bounded part of one index, however many runs exist."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlmodel import Session, col, func, select

from perdure.core.ids import PrincipalId, RunId
from perdure.core.states import RunStatus
from perdure.store.paging import Cursor, newest_first
from perdure.store.tables import RunRow
from perdure.store.tables.runs import IDLE, LISTED, NOT_IDLE

MOST_COUNTED = 2000
"""The most idle ticks that one page counts."""


def page(
    db: Session,
    principal: PrincipalId,
    *,
    contract: str | None,
    status: RunStatus | None,
    with_idle_ticks: bool,
    since: datetime | None,
    after: Cursor | None,
    limit: int,
) -> Sequence[RunRow]:
    query = select(RunRow).where(*_within(principal, contract, since))
    query = query.where(LISTED if with_idle_ticks else NOT_IDLE)
    if status:
        query = query.where(RunRow.status == status)
    return db.exec(newest_first(query, RunRow.created_at, RunRow.id, after, limit)).all()


def idle_ticks(
    db: Session,
    principal: PrincipalId,
    *,
    contract: str | None,
    since: datetime | None,
    after: Cursor | None,
) -> Sequence[Any]:
    """For each contract: its `ticks` among the newest MOST_COUNTED, their span and their cost."""
    query = select(RunRow.contract, RunRow.created_at, RunRow.micro_usd)
    query = query.where(*_within(principal, contract, since), IDLE)
    ticks = newest_first(query, RunRow.created_at, RunRow.id, after, MOST_COUNTED).subquery().c
    totals = sa.select(
        ticks.contract,
        func.count().label("ticks"),
        func.min(ticks.created_at).label("oldest"),
        func.max(ticks.created_at).label("newest"),
        func.sum(ticks.micro_usd).label("micro_usd"),
    )
    return db.connection().execute(totals.group_by(ticks.contract)).all()


def contract_names(db: Session, principal: PrincipalId, but_not: str, limit: int) -> list[str]:
    """Those that have a run and do not start with `but_not`, in order.

    It steps from name to name in an index, since DISTINCT would read every run.
    """
    name = col(RunRow.contract)
    first = sa.select(name).where(col(RunRow.principal) == principal, LISTED)
    first = first.where(~name.startswith(but_not)).order_by(name).limit(1)
    names = sa.select(first.scalar_subquery().label("name")).cte(recursive=True)
    following = first.where(name > names.c.name).correlate(names).scalar_subquery()
    names = names.union_all(sa.select(following).where(names.c.name.is_not(None)))
    return [each for each in db.scalars(sa.select(names.c.name).limit(limit)) if each]


def first_children(db: Session, parent: RunId, limit: int) -> tuple[Sequence[RunRow], int]:
    """The parent's item runs that most need a look, and how many it has in all."""
    of_parent = col(RunRow.parent_id) == parent
    order = [RunStatus.WAITING, RunStatus.FAILED, RunStatus.RUNNING]
    urgency = sa.case(
        *((col(RunRow.status) == s, n) for n, s in enumerate(order)), else_=len(order)
    )
    query = select(RunRow).where(of_parent).order_by(urgency, col(RunRow.created_at)).limit(limit)
    return db.exec(query).all(), db.exec(select(func.count()).where(of_parent)).one()


def _within(
    principal: PrincipalId, contract: str | None, since: datetime | None
) -> list[sa.ColumnElement[bool]]:
    where = [col(RunRow.principal) == principal]
    if contract:
        where.append(col(RunRow.contract) == contract)
    if since:
        where.append(col(RunRow.created_at) >= since)
    return where
