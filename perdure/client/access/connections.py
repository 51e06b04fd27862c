"""A principal's sign-ins to outside accounts."""

import asyncio
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from sqlmodel import Session

from perdure.client.base import Resource
from perdure.client.home import readiness
from perdure.config.settings import Settings
from perdure.connections import redirects, sign_in
from perdure.connections.connection import Connection, kinds
from perdure.connections.errors import NoDeviceFlow, TokenWithheld
from perdure.connections.kinds import MCP, OAUTH, OAuthSettings
from perdure.core import hosts
from perdure.core.errors import NotFound, UsageError, did_you_mean
from perdure.core.ids import PrincipalId, RunId
from perdure.core.problems import BadValue, counted, listed, shown
from perdure.registry.plugin import NAME, NAME_FIX
from perdure.store import connections
from perdure.store.database import Store

_POLL_SECONDS = 0.3
_LONGEST_SETTINGS = 20_000
_ENDPOINTS = ("issuer", "authorization_url", "token_url", "device_url", "revocation_url")
_SERVER = {"issuer", "token_url"}
_OWN_PARAMETERS = frozenset(
    {"client_id", "redirect_uri", "response_type", "scope", "state", "uri"}
    | {"code_challenge", "code_challenge_method"}
)


@dataclass(frozen=True)
class ConnectionView:
    name: str
    kind: str
    state: Literal["connected", "needs_sign_in"]
    """As last seen. The server is not asked."""
    problem: str | None
    signed_in_at: datetime | None
    link: str | None
    """The link that was sent when a run began to wait."""
    waiting: list[RunId]

    @property
    def advice(self) -> str:
        """What is wrong and what to do, if anything."""
        waits = f" It holds up {counted(len(self.waiting), 'run')}." * bool(self.waiting)
        cause = f"{self.problem[:1].upper()}{self.problem[1:]}." if self.problem else ""
        return cause and f"{cause}{waits} Run `perdure connect {self.name}`."


@dataclass(frozen=True)
class Removal:
    name: str
    revoked: bool
    """Whether the server has ended the grant too."""


@dataclass(frozen=True)
class SignInRequest:
    connection: Connection
    kind: str
    oauth: OAuthSettings


class Connections(Resource):
    def handle(self, name: str) -> Connection:
        if not re.fullmatch(NAME, name):
            raise UsageError(f"{shown(name)} cannot be a connection's name.", NAME_FIX)
        return Connection(self.settings, self.store, self.principal, name)

    async def all(self) -> list[ConnectionView]:
        return await self.store.read(views, self.settings, self.store, self.principal)

    async def get(self, name: str) -> ConnectionView:
        known = {each.name: each for each in await self.all()}
        if name not in known:
            fix = did_you_mean(name, known) or "See `perdure connections list`."
            raise NotFound(f"There is no connection {shown(name)}.", fix)
        return known[name]

    async def request(self, name: str, kind: str | None = None, **given: Any) -> SignInRequest:
        """Lays the given fields of `OAuthSettings` over the last sign-in's, or else the kind's."""
        connection, known = self.handle(name), await asyncio.to_thread(kinds, self.settings)
        barred = {each: found.forbidden for each, found in known.items() if found.forbidden}
        presets = sorted(known.keys() - {MCP, OAUTH, *barred})
        if kind not in (None, OAUTH, *presets, *barred):
            fix = did_you_mean(kind or "", presets) or f"Use {listed([*presets, OAUTH])}."
            raise UsageError(f"There is no kind of connection {shown(kind)}.", fix)
        given = {field: value for field, value in given.items() if value}
        kind, oauth = await sign_in.usual_settings(connection, kind)
        if kind in barred:
            raise UsageError(*barred[kind])
        # A client's secret must not go to another server, nor be mixed with another client.
        if any(given[each] != getattr(oauth, each) for each in given.keys() & _SERVER):
            oauth = known[kind].oauth
            given = dict.fromkeys(_ENDPOINTS if "issuer" in given else (), "") | given
        if given.get("client_id", oauth.client_id) != oauth.client_id:
            oauth = replace(oauth, client_secret="")
        parameters = {**oauth.parameters, **given.pop("parameters", {})}
        oauth = replace(oauth, **given, parameters=parameters)
        if kind == OAUTH and not (oauth.issuer or oauth.token_url):
            others = [*presets, *self.settings.config().mcp]
            fix = did_you_mean(name, others) or (
                f"Name an MCP server, {listed(presets)}. For any other server, give "
                "`--issuer URL`, or `--authorization-url` and `--token-url`."
            )
            raise UsageError(f"Perdure does not know where `{name}` signs in.", fix)
        _check(oauth)
        oauth = replace(oauth, redirect_uri=redirects.with_port(oauth.redirect_uri))
        return SignInRequest(connection, kind, oauth)

    async def begin(self, request: SignInRequest) -> str:
        """Returns the link."""
        return await sign_in.begin(request.connection, request.kind, request.oauth)

    async def finish(self, final_url: str, name: str | None = None) -> ConnectionView:
        """Takes the address that the browser ended at."""
        url = final_url.strip().strip("<>")
        connection = await sign_in.finish(self.settings, self.store, url, self.principal, name)
        return await self.get(connection.name)

    async def signed_in_since(self, name: str, moment: datetime) -> ConnectionView:
        """Waits for a sign-in, which another process may finish."""
        handle = self.handle(name)
        while not ((row := await handle.row()) and (row.signed_in_at or moment) > moment):
            await asyncio.sleep(_POLL_SECONDS)
        return await self.get(name)

    async def by_device(
        self, request: SignInRequest, show: Callable[[str, str], None]
    ) -> ConnectionView:
        """Signs in with the device flow. Raises NoDeviceFlow before anything is shown."""
        from perdure.connections import device, endpoints
        from perdure.connections.oauth import OAuthFlow

        connection, flow = request.connection, await request.connection.flow(request.kind)
        if not (
            isinstance(flow, OAuthFlow)
            and (oauth := await endpoints.discover(request.oauth)).device_url
        ):
            raise NoDeviceFlow("This server has no device flow.", "Use `--flow link`.")
        await device.sign_in(flow, connection, oauth, show)
        await sign_in.record(connection, request.kind, request.oauth)
        return await self.get(connection.name)

    async def remove(self, name: str) -> Removal:
        await self.get(name)
        return Removal(name, await sign_in.remove(self.handle(name)))


def of_home(settings: Settings, principal: str) -> list[ConnectionView]:
    """For a command that must not create the store. This does blocking I/O."""
    if not readiness.has_store(settings):
        return []
    with closing(Store.open(settings)) as store:
        return store.read_now(views, settings, store, PrincipalId(principal))


def views(
    db: Session, settings: Settings, store: Store, principal: PrincipalId
) -> list[ConnectionView]:
    waits = [wait for wait in connections.waits(db) if wait.principal == principal]
    found = []
    for row in connections.of(db, principal):
        problem = row.problem
        try:
            Connection(settings, store, principal, row.name).require_key(row)
        except TokenWithheld:
            problem = "this home lacks the PERDURE_CONNECTION_KEY that encrypted it"
        found.append(
            ConnectionView(
                name=row.name,
                kind=row.kind,
                state="needs_sign_in" if problem else "connected",
                problem=problem,
                signed_in_at=row.signed_in_at,
                link=row.link or None,
                waiting=[wait.run_id for wait in waits if wait.name == row.name],
            )
        )
    return found


def _check(oauth: OAuthSettings) -> None:
    from perdure.connections import endpoints

    texts = [*vars(oauth).values(), *oauth.scopes, *oauth.parameters, *oauth.parameters.values()]
    whole = "".join(text for text in texts if isinstance(text, str))
    if len(whole) > _LONGEST_SETTINGS or not whole.isprintable():
        raise UsageError(
            f"The options must be printable, and under {_LONGEST_SETTINGS:,} characters."
        )
    if own := _OWN_PARAMETERS & oauth.parameters.keys():
        raise UsageError(f"Perdure sets the parameter `{min(own)}` itself.", "Leave it out.")
    for url in filter(None, (getattr(oauth, each) for each in (*_ENDPOINTS, "redirect_uri"))):
        endpoints.require_secure(url)
    for host in oauth.hosts:
        try:
            hosts.parse(host)
        except BadValue as error:
            raise UsageError(error.cause, error.fix) from None
