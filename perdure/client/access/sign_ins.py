"""One-time links to the web inbox, and the browsers that they have let in."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlmodel import Session, col, delete, select

from perdure.client.base import Resource
from perdure.core.clock import now
from perdure.core.ids import PrincipalId
from perdure.store.tables.sign_ins import SignInRow

LINK_LIFETIME = timedelta(minutes=15)
BROWSER_LIFETIME = timedelta(days=14)


@dataclass(frozen=True)
class SignInLink:
    url: str
    principal: PrincipalId
    expires_at: datetime


@dataclass(frozen=True)
class EndedSignIns:
    principal: PrincipalId
    browsers: int
    links: int


class SignIns(Resource):
    """Web inbox sign-ins. `link` and `end_all` act for the principal, and the rest by a secret."""

    async def link(self, gateway_url: str) -> SignInLink:
        secret, expires_at = secrets.token_urlsafe(32), now() + LINK_LIFETIME

        def change(db: Session) -> None:
            db.exec(delete(SignInRow).where(col(SignInRow.expires_at) <= now()))
            db.merge(
                SignInRow(link_hash=_hash(secret), principal=self.principal, expires_at=expires_at)
            )

        await self.store.write(change)
        return SignInLink(f"{gateway_url}/sign-in/{secret}", self.principal, expires_at)

    async def end_all(self) -> EndedSignIns:
        def change(db: Session) -> EndedSignIns:
            own = delete(SignInRow).where(
                col(SignInRow.principal) == self.principal, col(SignInRow.expires_at) > now()
            )
            cookies = db.exec(own.returning(col(SignInRow.cookie_hash))).scalars().all()
            unused = cookies.count(None)
            return EndedSignIns(self.principal, browsers=len(cookies) - unused, links=unused)

        return await self.store.write(change)

    async def invited_by(self, link: str) -> PrincipalId | None:
        """Whom a link would let in. Asking does not use it up."""
        query = select(SignInRow.principal).where(
            SignInRow.link_hash == _hash(link),
            col(SignInRow.cookie_hash).is_(None),
            SignInRow.expires_at > now(),
        )
        return await self.store.read(lambda db: _principal(db.exec(query).first()))

    async def redeem(self, link: str, attempt: str) -> str | None:
        """The browser's cookie for a link.

        Only the `attempt` that used the link can get it again.
        """
        cookie = hmac.new(link.encode(), attempt.encode(), "sha256").hexdigest()

        def change(db: Session) -> bool:
            row = db.get(SignInRow, _hash(link), with_for_update=True)
            if row is None or row.created_at + LINK_LIFETIME <= now():
                return False
            if row.cookie_hash is None:
                row.cookie_hash, row.expires_at = _hash(cookie), now() + BROWSER_LIFETIME
            return row.cookie_hash == _hash(cookie)

        return cookie if await self.store.write(change) else None

    async def holder_of(self, cookie: str) -> PrincipalId | None:
        query = select(SignInRow.principal).where(
            SignInRow.cookie_hash == _hash(cookie), SignInRow.expires_at > now()
        )
        return await self.store.read(lambda db: _principal(db.exec(query).first()))

    async def end(self, cookie: str) -> None:
        held = delete(SignInRow).where(col(SignInRow.cookie_hash) == _hash(cookie))
        await self.store.write(lambda db: db.exec(held))


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _principal(name: str | None) -> PrincipalId | None:
    return None if name is None else PrincipalId(name)
