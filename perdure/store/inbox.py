"""Queries about the results that consumers are sent, and their verdicts on them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlmodel import Session, and_, col, func, or_

from perdure.core.ids import PrincipalId, RunId
from perdure.store.paging import Cursor, newest_first
from perdure.store.runs import is_real, only, starts_with
from perdure.store.tables import RunRow
from perdure.store.tables.runs import HAS_VERDICT, IN_INBOX


def items(
    db: Session, principal: PrincipalId, *, answered: bool, limit: int, after: Cursor | None = None
) -> Sequence[RunRow]:
    """The runs addressed to the principal, and their own unless routed away, newest first."""
    own = and_(RunRow.principal == principal, col(RunRow.routed_by).is_(None))
    query = newest_first(select(RunRow), RunRow.created_at, RunRow.id, after, limit)
    # With OR in one query, the database would read and sort every run of the principal.
    found = {
        run.id: run
        for whose in (own, col(RunRow.reader) == principal)
        for state in ((IN_INBOX, HAS_VERDICT) if answered else (IN_INBOX,))
        for run in db.scalars(query.where(whose, state))
    }
    return sorted(found.values(), key=lambda run: (run.created_at, run.id), reverse=True)[:limit]


def find(db: Session, principal: PrincipalId, prefix: str) -> RunRow:
    matches = select(RunRow).where(_is_readable(principal), starts_with(RunRow.id, prefix))
    return only(db.scalars(matches.limit(2)).all(), "run", prefix, "perdure inbox")


def may_read(db: Session, principal: PrincipalId, run_id: RunId) -> bool:
    query = select(col(RunRow.id)).where(col(RunRow.id) == run_id, _is_readable(principal))
    return db.scalar(query) is not None


def _is_readable(principal: PrincipalId) -> ColumnElement[bool]:
    was_sent = or_(col(RunRow.in_inbox), col(RunRow.verdict).is_not(None))
    return or_(RunRow.principal == principal, and_(RunRow.reader == principal, was_sent))


def tally(db: Session, principal: PrincipalId, since: datetime, half: datetime) -> Sequence[Any]:
    """Counts the runs that the principal started or is the reader of, and their spend.

    They are grouped by contract, half of the period, status and verdict.
    """
    keys = [
        col(RunRow.principal),
        col(RunRow.contract),
        (col(RunRow.created_at) >= half).label("is_recent"),
        col(RunRow.status),
        col(RunRow.failure_layer),
        col(RunRow.verdict),
        col(RunRow.opened_at).is_not(None).label("is_opened"),
        col(RunRow.admitted_at).is_not(None).label("was_admitted"),
        (col(RunRow.model_calls) > 0).label("used_a_model"),
        (col(RunRow.item_counts)["done"].as_integer() > 0).label("has_done_items"),
    ]
    spend = ("micro_usd", "unknown_micro_usd", "unknown_tokens")
    sums = (func.sum(getattr(RunRow, name)).label(name) for name in spend)
    query = select(*keys, func.count().label("runs"), *sums)
    is_theirs = or_(RunRow.principal == principal, RunRow.reader == principal)
    within = and_(is_theirs, col(RunRow.created_at) >= since, is_real())
    query = query.where(within, col(RunRow.session_id).is_(None))
    return db.connection().execute(query.group_by(*keys)).all()
