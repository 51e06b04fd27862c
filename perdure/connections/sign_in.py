"""Begins and finishes a sign-in of any kind, and removes a connection."""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

from pydantic import BaseModel
from sqlmodel import Session

from perdure.config.settings import Settings
from perdure.connections import encryption, locks
from perdure.connections.connection import LINK_LIFETIME, Connection, kind_for, kinds
from perdure.connections.kinds import OAuthSettings
from perdure.connections.redirects import LONGEST_URL
from perdure.core.errors import NotFound, PerdureError
from perdure.core.ids import PrincipalId
from perdure.store import connections
from perdure.store.database import Store

_PENDING = "sign-in/"


class _Pending(BaseModel):
    kind: str
    profile: str
    oauth: OAuthSettings


async def usual_settings(
    connection: Connection, kind: str | None = None
) -> tuple[str, OAuthSettings]:
    """The kind and the settings of the last sign-in, or else those that the name implies."""
    row, settings = await connection.row(), connection.settings
    kind = (
        kind or (row and row.kind) or await asyncio.to_thread(kind_for, settings, connection.name)
    )
    await connection.flow(kind)
    stored = await connection.oauth() if row and row.kind == kind else None
    return kind, stored or (await asyncio.to_thread(kinds, settings))[kind].oauth


async def begin(connection: Connection, kind: str, oauth: OAuthSettings) -> str:
    """Returns the link. The connection stays as it is until the sign-in is finished."""
    link = await (await connection.flow(kind)).begin(connection, oauth)
    pending = _Pending(kind=kind, profile=connection.settings.profile, oauth=oauth)
    lifetime = LINK_LIFETIME.total_seconds()
    await connection.records.set(_key(link), pending.model_dump_json(), lifetime)
    return link


async def finish(
    settings: Settings,
    store: Store,
    final_url: str,
    principal: PrincipalId | None = None,
    name: str | None = None,
) -> Connection:
    """Finishes the sign-in that the URL's `state` belongs to, in any process.

    With a `principal` or a `name`, it must be theirs. Whoever holds a link could sign in with an
    account of their own, so only a listener on loopback may leave the principal out.
    """
    key = _key(final_url)
    owner = await store.read(connections.holder_of, key)
    connection = Connection(settings, store, *owner) if owner else None
    is_theirs = owner and principal in (None, owner[0]) and name in (None, owner[1])
    if not (connection and is_theirs and (stored := await connection.records.get(key))):
        cause = "This address belongs to no sign-in that is under way. It may be finished already."
        raise NotFound(cause, "See `perdure connections list`, and copy the whole address.")
    pending = _Pending.model_validate_json(stored)
    connection = replace(connection, settings=settings.for_profile(pending.profile))
    await (await connection.flow(pending.kind)).finish(connection, pending.oauth, final_url)
    await record(connection, pending.kind, pending.oauth)
    return connection


async def record(connection: Connection, kind: str, oauth: OAuthSettings) -> None:
    """Notes that the flow has stored its tokens. Every earlier link stops working."""
    await connection.save_oauth(oauth)
    key = await asyncio.to_thread(encryption.key, connection.settings)
    principal, name, profile = connection.principal, connection.name, connection.settings.profile

    def note(db: Session) -> None:
        connections.sign_in(db, principal, name, kind, profile, key.id)
        connections.delete_records(db, principal, name, _PENDING)

    await connection.store.write(note)


async def remove(connection: Connection) -> bool:
    """Deletes the connection. Returns whether its grant was revoked at the server too."""

    async def work() -> bool:
        is_revoked = False
        if (row := await connection.row()) and row.kind:
            own = replace(connection, settings=connection.settings.for_profile(row.profile))
            with suppress(PerdureError):
                is_revoked = await (await own.flow(row.kind)).revoke(own)
        await connection.store.write(connections.delete, connection.principal, connection.name)
        return is_revoked

    return await locks.exclusively(connection.records, work)


def _key(url: str) -> str:
    state = ""
    with suppress(ValueError):
        state = dict(parse_qsl(urlsplit(url[:LONGEST_URL]).query)).get("state", "")
    return _PENDING + hashlib.sha256(state.encode(errors="replace")).hexdigest()
