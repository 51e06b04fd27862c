"""Tokens, with which a program acts as a principal."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlmodel import Session, col, select

from perdure.client.base import Resource
from perdure.core.access import TokenScope
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, ProfileId, random_id
from perdure.store.runs import only, starts_with
from perdure.store.tables.tokens import TokenRow

_LONGEST_NAME = 100


@dataclass(frozen=True)
class TokenView:
    id: str
    principal: PrincipalId
    name: str
    scopes: list[TokenScope]
    profile: ProfileId | None
    """The only profile that the token may chat with."""
    state: Literal["active", "expired", "revoked"]
    created_at: datetime
    expires_at: datetime


@dataclass(frozen=True)
class NewToken(TokenView):
    token: str
    """The secret itself, which cannot be shown again."""


class Tokens(Resource):
    async def create(
        self,
        name: str = "",
        scopes: Collection[TokenScope] = (),
        *,
        lifetime: timedelta = timedelta(days=90),
        profile: str | None = None,
    ) -> NewToken:
        """Makes a token.

        With no scopes it has them all, or `chat` if it is limited to a profile.
        """
        if len(name) > _LONGEST_NAME or not name.isprintable():
            raise UsageError(f"A token's name may have {_LONGEST_NAME} printable characters.")
        if lifetime <= timedelta():
            raise UsageError("This token would have expired already.", "Give it a time like 30d.")
        if profile is not None:
            self.settings.for_profile(profile).require_profile()
            if {*scopes} - {TokenScope.CHAT}:
                cause = "A token that is limited to a profile can only chat."
                raise UsageError(cause, "Make a second token for the other scopes.")
            scopes = [TokenScope.CHAT]
        secret = f"pdr_{secrets.token_urlsafe(32)}"
        token = TokenRow(
            id=random_id(),
            principal=self.principal,
            digest=_digest(secret),
            name=name,
            scopes=[scope for scope in TokenScope if scope in scopes or not scopes],
            profile=None if profile is None else ProfileId(profile),
            expires_at=now() + lifetime,
        )
        await self.store.write(lambda db: db.merge(token))
        return NewToken(**vars(_view(token)), token=secret)

    async def all(self) -> list[TokenView]:
        query = select(TokenRow).where(TokenRow.principal == self.principal)
        newest = query.order_by(col(TokenRow.created_at).desc())
        return await self.store.read(lambda db: [_view(token) for token in db.exec(newest)])

    async def revoke(self, prefix: str) -> TokenView:
        """Revokes a token by the start of its id, or by its secret, if found in a log."""

        def change(db: Session) -> TokenView:
            named = starts_with(TokenRow.id, prefix) | (col(TokenRow.digest) == _digest(prefix))
            found = db.exec(
                select(TokenRow).where(TokenRow.principal == self.principal, named)
            ).all()
            token = only(found, "token", prefix[:16], "perdure tokens list")
            token.revoked_at = token.revoked_at or now()
            return _view(token)

        return await self.store.write(change)

    async def identify(self, secret: str) -> TokenView | None:
        """Finds any principal's token by its secret. The caller must check its state."""
        query = select(TokenRow).where(TokenRow.digest == _digest(secret))
        return await self.store.read(lambda db: next(map(_view, db.exec(query).all()), None))


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _view(token: TokenRow) -> TokenView:
    has_expired = token.expires_at <= now()
    return TokenView(
        id=token.id,
        principal=token.principal,
        name=token.name,
        scopes=[TokenScope(scope) for scope in token.scopes],
        profile=token.profile,
        state="revoked" if token.revoked_at else "expired" if has_expired else "active",
        created_at=token.created_at,
        expires_at=token.expires_at,
    )
