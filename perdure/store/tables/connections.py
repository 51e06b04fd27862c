"""The tables of sign-ins to outside accounts."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, ProfileId, RunId
from perdure.store.tables.columns import id_column


class ConnectionRow(SQLModel, table=True):
    """What anyone who reads the database may know of a connection."""

    __tablename__ = "connections"

    principal: PrincipalId = id_column(primary_key=True)
    name: str = Field(primary_key=True)
    kind: str
    """Empty if a run needs it, and nobody has signed in yet."""
    profile: ProfileId = id_column()
    """Whose settings a new sign-in uses."""
    key_id: str | None = None
    """Identifies the key that encrypted its tokens."""
    signed_in_at: datetime | None = None
    problem: str | None = None
    """Why it needs a sign-in, as a clause. None while it works."""
    link: str | None = None
    """Renews it, for its owner only. Empty if a sign-in can begin only at a terminal."""
    link_made_at: datetime | None = None
    link_sent_by: str | None = None
    """The run whose notification carries the link."""


class ConnectionRecordRow(SQLModel, table=True):
    """An encrypted value: tokens, settings, a sign-in that was begun, or a lock."""

    __tablename__ = "connection_records"

    principal: PrincipalId = id_column(primary_key=True)
    name: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    value: bytes
    expires_at: datetime | None = None


class ConnectionWaitRow(SQLModel, table=True):
    """A run that waits for a sign-in."""

    __tablename__ = "connection_waits"

    run_id: RunId = id_column(primary_key=True)
    name: str = Field(primary_key=True)
    principal: PrincipalId = id_column()
    since: datetime = Field(default_factory=now)
