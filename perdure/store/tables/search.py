"""The tables for full-text search of sessions."""

from datetime import datetime

import sqlalchemy as sa
from sqlmodel import SQLModel

from perdure.core.ids import SessionId
from perdure.store.tables.columns import id_column, serial_column

TOKENS = "passage_tokens"
"""The name of the token index. Each database has its own kind, so no class declares it."""


class SearchTextRow(SQLModel, table=True):
    """An entry of a session's transcript, in the form in which it is compared with a query."""

    __tablename__ = "passages"
    __table_args__ = (sa.Index("ix_passages_in_order", "session_id", "step", "slot", unique=True),)

    id: int | None = serial_column()
    session_id: SessionId = id_column(foreign_key="sessions.id")
    step: int
    slot: int
    said_at: datetime
    """When its turn ended."""
    folded: str
