"""The table of sign-ins to the web inbox."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from perdure.core.clock import now
from perdure.core.ids import PrincipalId
from perdure.store.tables.columns import id_column


class SignInRow(SQLModel, table=True):
    """A sign-in link, and the browser cookie that replaces it once used. Only hashes are stored."""

    __tablename__ = "sign_ins"

    link_hash: str = Field(primary_key=True)
    principal: PrincipalId = id_column(index=True)
    cookie_hash: str | None = Field(default=None, index=True)
    created_at: datetime = Field(default_factory=now)
    expires_at: datetime
    """When the link expires, or once it is used, the cookie."""
