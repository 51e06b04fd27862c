"""One connection's encrypted records: text by key, with compare-and-set and a time to live."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlmodel import Session, col

from perdure.config.settings import Settings
from perdure.connections import encryption
from perdure.core import masking
from perdure.core.clock import now
from perdure.core.ids import PrincipalId
from perdure.store import connections
from perdure.store.database import Store
from perdure.store.tables.connections import ConnectionRecordRow

_SECRET_FIELDS = frozenset({"access_token", "refresh_token", "id_token", "client_secret"})
_RECENT = "recent secrets"
"""The record of the latest tokens, replaced ones too, so that a new process can mask them."""


@dataclass(frozen=True)
class Records:
    settings: Settings
    store: Store
    principal: PrincipalId
    name: str

    async def get(self, key: object, /) -> str | None:
        """The value under `str(key)`. None if it is absent, expired or under another home's key."""
        return await self.store.read(self.get_in, str(key))

    async def compare_and_set(
        self, key: object, expected: str | None, value: str | None, ttl: float | None = None, /
    ) -> bool:
        """Stores `value` for `ttl` seconds, if `get` would return `expected`. None deletes."""
        return await self.store.write(self._set, str(key), lambda old: old == expected, value, ttl)

    async def set(self, key: object, value: str | None, ttl: float | None = None, /) -> None:
        await self.store.write(self._set, str(key), lambda _: True, value, ttl)

    def get_in(self, db: Session, key: str) -> str | None:
        value = self._read(db, key)
        self._mask(_secrets_in(value))
        return value

    def mask_recent(self, db: Session) -> None:
        """Makes this process mask the connection's tokens, even if it has used none."""
        self._mask(json.loads(self._read(db, _RECENT) or "[]"))

    def _set(
        self,
        db: Session,
        key: str,
        accepts: Callable[[str | None], bool],
        value: str | None,
        ttl: float | None,
    ) -> bool:
        self._mask(new := _secrets_in(value))
        connections.lock(db, self.principal, self.name)
        if not accepts(self._read(db, key)):
            return False
        self._write(db, key, value, ttl)
        if new:
            older = [s for s in json.loads(self._read(db, _RECENT) or "[]") if s not in new]
            self._write(db, _RECENT, json.dumps([*older, *new][-masking.MOST_REMEMBERED :]), None)
        return True

    def _read(self, db: Session, key: str) -> str | None:
        row = db.get(ConnectionRecordRow, (self.principal, self.name, key))
        if row is None or (row.expires_at and row.expires_at <= now()):
            return None
        cipher = encryption.existing_key(self.settings)
        return cipher.decrypt(row.value, self._label(key)) if cipher else None

    def _write(self, db: Session, key: str, value: str | None, ttl: float | None) -> None:
        table = ConnectionRecordRow
        is_replaced = (col(table.key) == key) | (col(table.expires_at) <= now())
        own = (col(table.principal) == self.principal) & (col(table.name) == self.name)
        db.exec(sa.delete(table).where(own, is_replaced))
        if value is not None:
            row = table(
                principal=self.principal,
                name=self.name,
                key=key,
                value=encryption.key(self.settings).encrypt(value, self._label(key)),
                expires_at=None if ttl is None else now() + timedelta(seconds=ttl),
            )
            db.add(row)

    def _label(self, key: str) -> str:
        return json.dumps([self.principal, self.name, key])

    def _mask(self, secrets: list[str]) -> None:
        masking.remember(masking.connection_label(self.name), self.principal, secrets)


def _secrets_in(value: str | None) -> list[str]:
    def walk(found: Any) -> Iterator[str]:
        for field, item in found.items() if isinstance(found, dict) else ():
            yield from [item] if field in _SECRET_FIELDS and isinstance(item, str) else walk(item)

    try:
        return list(filter(None, walk(json.loads(value or "null"))))
    except ValueError:
        return []
