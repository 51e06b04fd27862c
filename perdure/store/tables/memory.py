"""What an agent remembers between sessions.

No row refers to a session or a run by a foreign key, since a note outlives both.
"""

from datetime import datetime

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId
from perdure.store.tables.columns import id_column


class NoteRow(SQLModel, table=True):
    """A memory note with its current text. The text that an undo restores is in the ledger."""

    __tablename__ = "notes"
    __table_args__ = (sa.Index("ix_notes_of_profile", "principal", "profile"),)

    id: str = id_column(primary_key=True)
    principal: PrincipalId = id_column()
    profile: ProfileId = id_column()
    target: str
    text: str
    version: str = id_column()
    """The id of the write that gave the note this text."""
    run_id: RunId | None = id_column(default=None)
    """None if a person wrote it."""
    session_id: SessionId | None = id_column(default=None)
    contract: str | None = None
    created_at: datetime = Field(default_factory=now)
    updated_at: datetime = Field(default_factory=now)


class NoteVersionRow(SQLModel, table=True):
    """Records that an effect's write was made, so that a retry cannot restore a deleted note."""

    __tablename__ = "note_versions"

    id: str = id_column(primary_key=True)
    principal: PrincipalId = id_column()
    profile: ProfileId = id_column()
    is_undone: bool = False
