"""A handle on one principal's connection, and what the flow of each kind provides."""

from __future__ import annotations

import asyncio
import json
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from pkgutil import resolve_name
from typing import Protocol

from perdure import plugins
from perdure.config.settings import Settings
from perdure.connections import encryption
from perdure.connections.errors import SignInNeeded, TokenWithheld
from perdure.connections.kinds import MCP, OAUTH, ConnectionKind, OAuthSettings
from perdure.connections.records import Records
from perdure.contracts.token_markers import shown
from perdure.core import hosts
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId
from perdure.registry.built_in import built_in
from perdure.store import connections
from perdure.store.database import Store
from perdure.store.tables.connections import ConnectionRow

LINK_LIFETIME = timedelta(days=30)
"""How long a sign-in link must work. It may lie unread through a holiday."""

_SETTINGS = "settings"


class Flow(ABC):
    """How one kind of connection signs in. Each method may be called in a different process."""

    @abstractmethod
    async def begin(self, connection: Connection, oauth: OAuthSettings) -> str:
        """Returns a link that has a `state`, and works for `LINK_LIFETIME`.

        It should lead back to `oauth.redirect_uri`, and may add to that path. `oauth` is what the
        kind declares, with the person's options over it. Raises UsageError or TokenUnavailable.
        """

    @abstractmethod
    async def finish(self, connection: Connection, oauth: OAuthSettings, final_url: str) -> None:
        """Stores the tokens for the URL that the browser was sent to. Raises as `begin` does."""

    @abstractmethod
    async def access_token(self, connection: Connection, rejected: str | None) -> str:
        """A current token, which also checks the sign-in. It tries to replace a `rejected` one.

        Raises SignInNeeded or TokenUnavailable.
        """

    async def token_despite_lapse(self, connection: Connection) -> str | None:
        """A token that may still work, though one request's 401 has asked for a sign-in."""
        return None

    async def keep_alive(self, connection: Connection) -> None:
        """Called daily, so that a refresh token is used before it ends. May raise PerdureError."""
        await connection.access_token()

    async def revoke(self, connection: Connection) -> bool:
        """Ends the grant at the server, and returns whether it could. May raise PerdureError."""
        return False


class RunEnvironment(Protocol):
    """What a `ToolEnvironment` says about whose run it is."""

    @property
    def settings(self) -> Settings: ...
    @property
    def principal(self) -> PrincipalId: ...
    def require_store(self) -> Store: ...


@dataclass(frozen=True)
class Connection:
    settings: Settings
    store: Store
    principal: PrincipalId
    name: str

    @classmethod
    def of(cls, tool_env: RunEnvironment, name: str) -> Connection:
        return cls(tool_env.settings, tool_env.require_store(), tool_env.principal, name)

    @property
    def records(self) -> Records:
        return Records(self.settings, self.store, self.principal, self.name)

    async def row(self) -> ConnectionRow | None:
        return await self.store.read(connections.get, self.principal, self.name)

    async def access_token(self, rejected: str | None = None) -> str:
        """A current token. Raises SignInNeeded, TokenUnavailable or TokenWithheld."""
        row = await self.row()
        if row is None or not row.kind:
            raise SignInNeeded(self.name, (row and row.problem) or "nobody has signed in")
        await asyncio.to_thread(self.require_key, row)
        if row.problem:
            flow = await self.flow(row.kind)
            if not rejected and (token := await flow.token_despite_lapse(self)):
                return token
            raise SignInNeeded(self.name, row.problem)
        try:
            return await (await self.flow(row.kind)).access_token(self, rejected)
        except SignInNeeded as error:
            await self.store.write(
                connections.lapse, self.principal, self.name, row.profile, error.reason, error.at
            )
            raise

    async def require_host(self, host: str, port: int) -> None:
        """Raises TokenWithheld unless the token may go to this host."""
        if not ((oauth := await self.oauth()) and oauth.hosts):
            return
        with suppress(ValueError):
            name = hosts.normal(host)
            if name and any(hosts.parse(each).covers(name, port) for each in oauth.hosts):
                return
        only = f"The token of `{self.name}` goes only to {', '.join(oauth.hosts)}"
        fix = f"To change that, run `perdure connect {self.name} --host HOST`."
        raise TokenWithheld(f"{only}, and not to {shown(host) or 'this address'}.", fix)

    def require_key(self, row: ConnectionRow) -> None:
        """Raises TokenWithheld. This does blocking I/O."""
        key, variable = encryption.existing_key(self.settings), encryption.VARIABLE
        if row.key_id and row.key_id != (key and key.id):
            raise TokenWithheld(
                f"The connection `{self.name}` was encrypted with a key that this home lacks.",
                f"Copy {variable} from where it was made, or run `perdure connect {self.name}`.",
            )

    async def oauth(self) -> OAuthSettings | None:
        """The settings of the last sign-in that was finished."""
        stored = await self.records.get(_SETTINGS)
        return settings_from(stored) if stored else None

    async def save_oauth(self, oauth: OAuthSettings) -> None:
        await self.records.set(_SETTINGS, settings_text(oauth))

    async def flow(self, kind: str) -> Flow:
        def load() -> Flow:
            if (found := kinds(self.settings).get(kind)) is None:
                cause = f"The connection `{self.name}` is of the kind `{kind}`, which is gone."
                raise UsageError(cause, "Enable the plugin that adds it.")
            flow: Flow = resolve_name(found.flow)()
            return flow

        return await asyncio.to_thread(load)


def kinds(settings: Settings) -> dict[str, ConnectionKind]:
    added = plugins.provided(settings, "connection")
    return {OAUTH: ConnectionKind(), **built_in("connection"), **added}


def kind_for(settings: Settings, name: str) -> str:
    """The kind of a new connection with this name, unless the person states one."""
    if name in settings.config().mcp:
        return MCP
    return name if name in kinds(settings) and name != MCP else OAUTH


def settings_text(oauth: OAuthSettings) -> str:
    return json.dumps(asdict(oauth))


def settings_from(text: str) -> OAuthSettings:
    fields = json.loads(text)
    return OAuthSettings(**fields | {name: tuple(fields[name]) for name in ("scopes", "hosts")})
