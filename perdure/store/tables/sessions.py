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
    """A session. The class has this name because a database connection is a `Session` too."""

    __tablename__ = "sessions"
    __table_args__ = (sa.Index("ix_sessions_newest", "principal", "profile", "updated_at"),)

    id: SessionId = id_column(primary_key=True)
    principal: PrincipalId = id_column()
    profile: ProfileId = id_column()
    transcript_id: TranscriptId = id_column(foreign_key="transcripts.id", index=True)
    title: str = ""
    workspace: str
    host: str = ""
    """Whose disk the workspace is on. Each turn goes there, wherever its message was sent."""
    model: str | None = None
    """Chosen for this session, in place of the profile's."""
    tools_off: list[str] = json_column(default_factory=list)
    branched_from: SessionId | None = id_column(default=None)
    shared_in: str | None = None
    """The chat in which others read it, as `CHANNEL:CHAT`. It then loads nothing private."""
    next_step: int = 1
    turn_count: int = 0
    """Counts up to give its turns their order."""
    is_deleted: bool = False
    """It takes no more messages, and its rows are about to go."""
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
    """The turn before it may take it in, between two steps."""
    steered: RunId | None = id_column(default=None)
    """The turn that took it in, and so answers it."""
    undoes: RunId | None = id_column(default=None)
    copy_of: RunId | None = id_column(default=None)
    """In a branch: the turn of another session, which keeps the effects."""
    pairing: str | None = None
    """That of the account in a chat service which sent it."""
    todo_before: list[JsonObject] = json_column(default_factory=list)
    first_step: int | None = None
    last_step: int | None = None
    is_over: bool = False
    is_undone: bool = False
