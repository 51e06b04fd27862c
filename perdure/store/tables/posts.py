"""The ledger of messages sent to chat services."""

from datetime import datetime
from enum import StrEnum

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from perdure.core.ids import PrincipalId, RunId
from perdure.store.tables.columns import enum_column, id_column

DRAFT = 0
"""The part number of the message that is edited while a reply streams. Real parts start at 1."""


class PostState(StrEnum):
    CLAIMED = "claimed"
    """The message may have been sent."""
    UNSENT = "unsent"
    SENT = "sent"
    DELETED = "deleted"


class PostRow(SQLModel, table=True):
    """One outgoing chat message. Its text is not stored."""

    __tablename__ = "posts"
    __table_args__ = (sa.Index("ix_posts_by_message", "channel", "chat", "message_id"),)

    id: str = id_column(primary_key=True)
    """Derived from the channel, the chat and the sender's key."""
    part: int = Field(primary_key=True)
    channel: str
    chat: str
    principal: PrincipalId | None = id_column(default=None)
    run_id: RunId | None = id_column(default=None)
    state: PostState = enum_column(PostState)
    claimed_at: datetime
    """When the first attempt that may have reached the service was claimed."""
    message_id: str | None = None
    failure: str | None = None
    """Why the gateway gave up on the message, which it then does not send again."""
