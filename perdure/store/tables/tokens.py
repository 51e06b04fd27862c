"""What lets a program call the HTTP API, and what the API remembers between its calls."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId
from perdure.store.tables.columns import count_column, id_column, json_column


class TokenRow(SQLModel, table=True):
    __tablename__ = "tokens"

    id: str = Field(primary_key=True)
    principal: PrincipalId = id_column(index=True)
    digest: str = Field(index=True, unique=True)
    """The token's hash. The token itself is not stored."""
    name: str
    scopes: list[str] = json_column()
    profile: ProfileId | None = id_column(default=None)
    created_at: datetime = Field(default_factory=now)
    expires_at: datetime
    revoked_at: datetime | None = None


class StartKeyRow(SQLModel, table=True):
    """Binds a caller's idempotency key to one request. Both are kept as digests."""

    __tablename__ = "start_keys"

    principal: PrincipalId = id_column(primary_key=True)
    key: str = Field(primary_key=True)
    request: str
    run_id: RunId | None = id_column(default=None)


class ThreadRow(SQLModel, table=True):
    """Tracks the session of an API caller that resends the whole history. It holds only digests."""

    __tablename__ = "threads"

    session_id: SessionId = id_column(primary_key=True)
    principal: PrincipalId = id_column()
    request: str = Field(default="", index=True)
    """A digest of the latest request, with its instructions."""
    history: str = Field(default="", index=True)
    """A digest of that request's messages, and of its answer once that was delivered."""
    is_answered: bool = False
    instructions: str = ""
    """A digest of the instructions that the model was last given."""
    key: str | None = None
    """The key of the request's message. None if the request only answered a waiting turn."""
    new_messages: int = 1
    """How many of the request's last messages were joined into that one."""
    since_serial: int = 1
    """The first turn after the last answer in the request's history."""
    first_serial: int = 1
    """The first turn that the caller has not seen to its end."""
    last_serial: int = 0
    seen_event: int = count_column()
    seen_input_tokens: int = count_column()
    seen_output_tokens: int = count_column()
    seen_unknown_tokens: int = count_column()
    seen_approvals: list[str] = json_column(default_factory=list)

    @property
    def was_left_waiting(self) -> bool:
        """Whether the last answer ended while a turn was waiting for a person."""
        return self.is_answered and self.first_serial <= self.last_serial
