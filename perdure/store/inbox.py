"""Queries about what consumers are sent, and what they made of it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import select
from sqlmodel import Session, and_, col, func, or_

from perdure.core.ids import PrincipalId
from perdure.store.paging import Cursor, newest_first
from perdure.store.runs import is_real, only, starts_with
from perdure.store.tables import Run


def items(
    db: Session, principal: PrincipalId, *, answered: bool, limit: int, after: Cursor | None = None
) -> Sequence[Run]:
    """Newest first: what is addressed to the principal, and their own runs unless routed away."""
    own = and_(Run.principal == principal, col(Run.routed_by).is_(None))
    listed = col(Run.in_inbox).is_(True)
    query = select(Run).where(
        or_(own, Run.reader == principal),
        or_(listed, col(Run.verdict).is_not(None)) if answered else listed,
    )
    return db.scalars(newest_first(query, Run.created_at, Run.id, after, limit)).all()


def find(db: Session, principal: PrincipalId, prefix: str) -> Run:
    was_sent = or_(col(Run.in_inbox), col(Run.verdict).is_not(None))
    may_read = or_(Run.principal == principal, and_(Run.reader == principal, was_sent))
    matches = select(Run).where(may_read, starts_with(Run.id, prefix))
    return only(db.scalars(matches.limit(2)).all(), "run", prefix, "perdure inbox")


def tally(db: Session, principal: PrincipalId, since: datetime, half: datetime) -> Sequence[Any]:
    """Runs and spend, by contract, by half of the period, and by how they ended and were taken."""
    keys = [
        col(Run.contract),
        (col(Run.created_at) >= half).label("is_recent"),
        col(Run.status),
        col(Run.failure_layer),
        col(Run.verdict),
        col(Run.opened_at).is_not(None).label("is_opened"),
        col(Run.admitted_at).is_not(None).label("was_admitted"),
        (col(Run.model_calls) > 0).label("used_a_model"),
    ]
    spend = ("micro_usd", "unknown_micro_usd", "unknown_tokens")
    sums = (func.sum(getattr(Run, name)).label(name) for name in spend)
    query = select(*keys, func.count().label("runs"), *sums)
    within = and_(Run.principal == principal, col(Run.created_at) >= since, is_real())
    query = query.where(within, col(Run.session_id).is_(None))
    return db.connection().execute(query.group_by(*keys)).all()
