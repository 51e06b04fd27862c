"""What lets a person into the web inbox."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import PrincipalId
from perdure.store.tables.columns import id_column


class SignInRow(SQLModel, table=True):
    """A link, and once it is used, a browser. Only the hashes of their secrets are kept."""

    __tablename__ = "sign_ins"

    link_hash: str = Field(primary_key=True)
    principal: PrincipalId = id_column(index=True)
    cookie_hash: str | None = Field(default=None, index=True)
    created_at: datetime = Field(default_factory=now)
    expires_at: datetime
    """Of the link until it is used, and then of the cookie."""
