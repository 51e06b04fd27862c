"""Conversations, and the messages that start their turns."""

from datetime import datetime

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import (
    PrincipalId,
    ProfileId,
    RunId,
    SessionId,
    TranscriptId,
)
from perdure.core.messages import JsonObject
from perdure.core.states import (
    TurnKind,
)
from perdure.store.tables.columns import (
    enum_column,
    id_column,
    json_column,
)


class SessionRow(SQLModel, table=True):
    """A chat session. It is unrelated to SQLAlchemy's `Session`, which is a database connection."""

    __tablename__ = "sessions"
    __table_args__ = (
        sa.Index("ix_sessions_newest", "principal", "profile", "updated_at"),
        sa.Index("ix_sessions_of_principal", "principal", "updated_at"),
    )

    id: SessionId = id_column(primary_key=True)
    principal: PrincipalId = id_column()
    profile: ProfileId = id_column()
    transcript_id: TranscriptId = id_column(foreign_key="transcripts.id", index=True)
    title: str = ""
    workspace: str
    host: str = ""
    """The host that has the workspace. Each turn runs there, wherever its message was sent."""
    model: str | None = None
    """The model that was chosen for this session, in place of the profile's."""
    tools_off: list[str] = json_column(default_factory=list)
    branched_from: SessionId | None = id_column(default=None)
    shared_in: str | None = None
    """The group chat that can read the session, as `CHANNEL:CHAT`.

    If set, nothing private is loaded.
    """
    next_step: int = 1
    turn_count: int = 0
    """A counter that gives each turn its serial number."""
    is_deleted: bool = False
    """Whether deletion has begun. The session then accepts no more messages."""
    created_at: datetime = Field(default_factory=now)
    updated_at: datetime = Field(default_factory=now)


class TurnRow(SQLModel, table=True):
    """A message in a session's inbox. Its run holds its status, spend, effects and reply."""

    __tablename__ = "turns"
    __table_args__ = (
        sa.Index("ix_turns_in_order", "session_id", "serial"),
        sa.Index("ix_turns_open", "session_id", "is_over", "serial"),
    )

    run_id: RunId = id_column(primary_key=True, foreign_key="runs.id")
    session_id: SessionId = id_column(foreign_key="sessions.id")
    serial: int
    kind: TurnKind = enum_column(TurnKind)
    message: JsonObject = json_column()
    steers: bool = False
    """Whether the running turn may add this message to its own context, between two steps."""
    steered: RunId | None = id_column(default=None)
    """The turn that added this message to its context, and so answers it."""
    undoes: RunId | None = id_column(default=None)
    copy_of: RunId | None = id_column(default=None)
    """In a branch, the original turn in another session. The effects stay with the original."""
    pairing: str | None = None
    """The pairing of the chat account that sent the message."""
    todo_before: list[JsonObject] = json_column(default_factory=list)
    first_step: int | None = None
    last_step: int | None = None
    is_over: bool = False
    is_undone: bool = False
