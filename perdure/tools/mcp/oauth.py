"""The SDK's OAuth client on a connection's records. It locks and refreshes the tokens itself."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    Discovery,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PendingAuthorization,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoreKey,
    UserAuth,
)

from perdure.connections.connection import LINK_LIFETIME, Connection
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.connections.kinds import OAuthSettings
from perdure.connections.records import Records
from perdure.core.errors import PerdureError, UsageError
from perdure.core.labels import one_line
from perdure.network.transport import Transport
from perdure.registry.built_in import built_in
from perdure.tools.mcp.launch import ServerLaunch

_CLIENT_NAME = "Perdure"
_CHALLENGE = "challenge"
"""The record of the server's last refusal, which says where to sign in and for which scopes."""
_LINK_SECONDS = int(LINK_LIFETIME.total_seconds())
_REASONS = {
    "no_tokens": "nobody has signed in",
    "no_refresh_token": "its token has ended, and the server gave no way to renew it",
    "insufficient_scope": "the server asks for more access",
}


def _parameters_for(host: str) -> Mapping[str, str]:
    """What a kind of connection knows that this issuer needs, as to give a refresh token."""
    known = (kind.oauth for kind in built_in("connection").values())
    return next((e.parameters for e in known if urlsplit(e.authorization_url).netloc == host), {})


def auth_for(launch: ServerLaunch) -> UserAuth | None:
    """What signs the requests to a server that may want a sign-in."""
    if not (launch.connection and launch.url):
        return None
    if launch.signed_in_at:
        return user_auth(launch.connection, launch.url)
    # No token is sent even if a sign-in ends meanwhile, since the answers are cached for everyone.
    return OAuthApp(_CLIENT_NAME, store=InMemoryOAuthStore()).auth(launch.url, user_id="nobody")


def user_auth(connection: Connection, url: str, oauth: OAuthSettings | None = None) -> UserAuth:
    """Signs requests as the connection's principal, by default as their last sign-in was made."""

    async def server_settings(_: AuthContext) -> ServerSettings:
        return stated or _server_settings(await connection.oauth() or OAuthSettings())

    try:
        stated = oauth and _server_settings(oauth)
    except ValueError as error:
        raise UsageError(f"These options do not fit together: {error}.") from None
    app = OAuthApp(
        _CLIENT_NAME,
        store=_Store(connection.records),
        server_settings=server_settings,
        steps=_Steps(),
        http_client_factory=lambda: httpx2.AsyncClient(transport=Transport(connection.settings)),
    )
    return app.auth(url, user_id=connection.principal)


async def explained(connection: Connection, error: OAuthError) -> PerdureError:
    """Perdure's error for a request that had no token which the server would take."""
    if not isinstance(error, AuthorizationRequiredError):
        return failure(connection, error)
    if challenge := error.challenge:
        tokens = error.auth and await error.auth.get_tokens()
        asked = {*tokens.requested_scopes} if tokens else set()
        if tokens and challenge.insufficient_scope and asked >= {*challenge.scopes}:
            cause = (
                f"The MCP server `{connection.name}` wants access that the sign-in did not give."
            )
            return PerdureError(cause, f"Allow all of it in `perdure connect {connection.name}`.")
        await connection.records.set(_CHALLENGE, challenge.model_dump_json(), _LINK_SECONDS)
    return SignInNeeded(connection.name, _REASONS.get(error.reason, "the server has ended it"))


async def last_challenge(connection: Connection, url: str) -> Challenge | None:
    stored = await connection.records.get(_CHALLENGE)
    challenge = Challenge.model_validate_json(stored) if stored else None
    return challenge if challenge and challenge.server_url == url else None


def failure(connection: Connection, error: OAuthError) -> PerdureError:
    # A second sentence of the SDK's is advice for a programmer.
    why = connection.settings.masker().text(str(error)).partition(". ")[0]
    cause = f"Signing in to the MCP server `{connection.name}` failed: {one_line(why, 300)}."
    if isinstance(error, OAuthUnavailableError):
        return TokenUnavailable(cause, "Try again later.")
    return UsageError(cause, "Check the server's `url`, and the client's options if it has any.")


def _server_settings(oauth: OAuthSettings) -> ServerSettings:
    client, redirect = None, oauth.redirect_uri
    if oauth.client_id and oauth.issuer:
        client = RegisteredClient(
            issuer=oauth.issuer,
            client_id=oauth.client_id,
            client_secret=oauth.client_secret or None,
            token_endpoint_auth_method="client_secret_basic" if oauth.basic_auth else None,
        )
    elif redirect:
        # With a path of its own for each issuer, one cannot pass off another's answer as its own.
        redirect = f"{redirect.rstrip('/')}/{{issuer_hash}}"
    return ServerSettings(
        client=client,
        issuer=oauth.issuer or None,
        scopes=oauth.scopes or None,
        redirect_uri=redirect or None,
        allow_fixed_redirect_uri=client is not None,
        authorization_params=oauth.parameters,
    )


@dataclass(frozen=True)
class _Store:
    """The SDK keeps a sign-in that was begun for an hour, and a link must last longer."""

    records: Records

    async def get(self, key: StoreKey, /) -> str | None:
        return await self.records.get(key)

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        ttl = _LINK_SECONDS if key.kind == "pending_authorization" else ttl
        return await self.records.compare_and_set(key, expected, value, ttl)


class _Steps(OAuthSteps):
    async def start_authorization(
        self,
        ctx: StepContext,
        discovery: Discovery,
        client: RegisteredClient,
        scopes: Sequence[str],
        /,
        **params: str | None,
    ) -> PendingAuthorization:
        host = urlsplit(discovery.authorization_server.issuer).netloc
        params = {**_parameters_for(host), **ctx.settings.authorization_params, **params}
        pending = await super().start_authorization(ctx, discovery, client, scopes, **params)
        return pending.model_copy(update={"expires_at": time.time() + _LINK_SECONDS})
