"""Who is paired on which chat service, and what they sent."""

from datetime import datetime

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import OWNER, PrincipalId, ProfileId, RunId, SessionId
from perdure.core.messages import JsonObject
from perdure.store.tables.columns import id_column, json_column, serial_column


class PairingRow(SQLModel, table=True):
    """A chat account that acts as a principal. Revoking the pairing deletes the row."""

    __tablename__ = "pairings"
    __table_args__ = (sa.Index("ix_pairings_of_account", "channel", "account", unique=True),)

    id: str = Field(primary_key=True)
    channel: str
    account: str
    name: str
    chat: str
    """The direct chat in which the account asked to be paired."""
    principal: PrincipalId = id_column()
    profile: ProfileId = id_column()
    workspace: str
    tools: list[str] | None = json_column(default=None)
    """Which of the profile's tools the account may use. None means all of them."""
    created_at: datetime = Field(default_factory=now)

    @property
    def may_sign_in(self) -> bool:
        """Whether it may sign in to its principal's connections. The owner's need all tools."""
        return self.tools is None or self.principal != OWNER


class PairingRequestRow(SQLModel, table=True):
    """An unknown account that was given a code."""

    __tablename__ = "knocks"

    channel: str = Field(primary_key=True)
    account: str = Field(primary_key=True)
    name: str
    chat: str
    code: str
    expires_at: datetime
    told_at: datetime
    told_for: str
    """The message that was last answered with the code."""


class InboundMessageRow(SQLModel, table=True):
    """A message from a chat service. Once it is handled, only its key stays."""

    __tablename__ = "received"
    __table_args__ = (sa.Index("ix_received_open", "channel", "is_handled"),)

    serial: int | None = serial_column()
    key: str = Field(index=True, unique=True)
    channel: str
    pairing: str | None = None
    """The id of the sender's pairing when the message arrived."""
    principal: PrincipalId | None = id_column(default=None)
    body: JsonObject = json_column()
    is_handled: bool = False
    created_at: datetime = Field(default_factory=now, index=True)


class ChatBindingRow(SQLModel, table=True):
    """One person's current session and settings in one chat or thread."""

    __tablename__ = "spots"

    id: str = Field(primary_key=True)
    pairing: str = Field(index=True)
    principal: PrincipalId = id_column()
    session_id: SessionId | None = id_column(default=None)
    model: str | None = None
    tools_off: list[str] = json_column(default_factory=list)
    speaks: bool = False
    """Replies are also sent as voice notes."""
    about: RunId | None = id_column(default=None)
    """The run whose report opened the session."""
    rejects: RunId | None = id_column(default=None)
    """If set, the person's next message is the reason for rejecting this run's result."""
    updated_at: datetime = Field(default_factory=now)


class PendingReplyRow(SQLModel, table=True):
    """A turn whose reply has not yet been sent to the chat that it came from."""

    __tablename__ = "owed"

    run_id: RunId = id_column(primary_key=True)
    session_id: SessionId = id_column()
    serial: int
    pairing: str
    principal: PrincipalId = id_column()
    channel: str
    chat: str
    thread: str | None = None


class ChannelLeaseRow(SQLModel, table=True):
    """Which gateway listens on a channel, and the state of its connection."""

    __tablename__ = "listeners"

    channel: str = Field(primary_key=True)
    holder: str | None = None
    expires_at: datetime = Field(default_factory=now)
    bot: str | None = None
    cursor: str | None = None
    is_connected: bool = False
    problem: str | None = None
    since: datetime = Field(default_factory=now)
    """When it connected, or began to fail."""
