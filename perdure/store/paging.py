"""Pages that neither skip nor repeat a row when newer ones arrive."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Select, or_
from sqlmodel import col

Q = TypeVar("Q", bound=Select[*tuple[Any, ...]])

CURSOR_PATTERN = r"^[0-9]{1,17}-[0-9a-f]{1,64}$"
_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class Cursor(NamedTuple):
    """The last row of the previous page. It stays valid even if that row is deleted."""

    at: datetime
    id: str

    @property
    def text(self) -> str:
        """For an address. It matches CURSOR_PATTERN."""
        return f"{(self.at - _EPOCH) // _TICK}-{self.id}"

    @classmethod
    def parse(cls, text: str) -> "Cursor | None":
        ticks, _, row_id = text.partition("-")
        is_valid = re.fullmatch(CURSOR_PATTERN, text)
        return cls(_EPOCH + int(ticks) * _TICK, row_id) if is_valid else None


def newest_first(query: Q, at: datetime, row_id: str, after: Cursor | None, limit: int) -> Q:
    """Limits a query to one page, newest first. `at` and `row_id` are the columns to sort by."""
    if after:
        # The first bound lets an index scan start at the cursor.
        query = query.where(col(at) <= after.at, or_(col(at) < after.at, col(row_id) < after.id))
    return query.order_by(col(at).desc(), col(row_id).desc()).limit(limit)
