"""Pages that neither skip nor repeat a row when newer ones arrive."""

from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Select, and_, or_
from sqlmodel import col

Q = TypeVar("Q", bound=Select[Any])


class Cursor(NamedTuple):
    """The last row of the previous page. It stays valid even if that row is deleted."""

    at: datetime
    id: str


def newest_first(query: Q, at: datetime, row_id: str, after: Cursor | None, limit: int) -> Q:
    """Limits a query to one page, newest first. `at` and `row_id` are the columns to sort by."""
    if after:
        is_tied = and_(col(at) == after.at, col(row_id) < after.id)
        query = query.where(or_(col(at) < after.at, is_tied))
    return query.order_by(col(at).desc(), col(row_id).desc()).limit(limit)
