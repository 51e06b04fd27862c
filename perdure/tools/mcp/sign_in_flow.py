"""`perdure connect SERVER`: the sign-in to an MCP server."""

import asyncio
from contextlib import suppress

from mcp.client.oauth import (
    OAuthError,
    PreRegistrationRequiredError,
)

from perdure.connections import redirects
from perdure.connections.connection import Connection, Flow
from perdure.connections.kinds import OAuthSettings
from perdure.core.errors import UsageError
from perdure.tools.mcp import tool_cache
from perdure.tools.mcp.launch import launch_of
from perdure.tools.mcp.oauth import explained, failure, last_challenge, user_auth

_URL = "server url"
"""The record by which a grant can be revoked after its server was removed from the settings."""
_SESSION = "any"
"""A link is not tied to one browser, since it may be opened on another machine."""


class McpFlow(Flow):
    async def begin(self, connection: Connection, oauth: OAuthSettings) -> str:
        auth = user_auth(connection, await _url_of(connection), oauth)
        challenge = await last_challenge(connection, auth.server_url)
        try:
            if oauth.client_id and not oauth.issuer:
                # The server itself must not choose who gets the client's secret.
                issuer = (await auth.discover()).authorization_server.issuer
                fix = f"If that is where the client is registered, add `--issuer {issuer}`."
                raise UsageError(f"The MCP server `{connection.name}` signs in at {issuer}.", fix)
            return (await auth.start_authorization(challenge, session_id=_SESSION)).url
        except PreRegistrationRequiredError as error:
            command = f"perdure connect {connection.name} --issuer {error.issuer} --client-id ID"
            raise UsageError(
                f"{error.issuer} takes only clients that are registered there.",
                f"Register one with the redirect {redirects.DEFAULT}, and run `{command}`. "
                "If it has a secret, add `--client-secret-from VARIABLE`.",
            ) from None
        except OAuthError as error:
            raise failure(connection, error) from None

    async def finish(self, connection: Connection, oauth: OAuthSettings, final_url: str) -> None:
        auth = user_auth(connection, await _url_of(connection), oauth)
        try:
            await auth.finish_authorization(final_url, session_id=_SESSION)
        except OAuthError as error:
            raise failure(connection, error) from None
        await connection.records.set(_URL, auth.server_url)
        await asyncio.to_thread(_forget_tools, connection)

    async def access_token(self, connection: Connection, rejected: str | None) -> str:
        auth = user_auth(connection, await _url_of(connection))
        try:
            return await auth.get_access_token(rejected_token=rejected)
        except OAuthError as error:
            raise await explained(connection, error) from None

    async def revoke(self, connection: Connection) -> bool:
        await asyncio.to_thread(_forget_tools, connection)
        with suppress(OAuthError):
            if url := await connection.records.get(_URL):
                return await user_auth(connection, url).delete_tokens()
        return False


async def _url_of(connection: Connection) -> str:
    def find() -> str:
        settings, name = connection.settings, connection.name
        if (server := settings.config().mcp.get(name)) is None:
            fix = f"Add it with `perdure mcp add {name} --url URL`."
            raise UsageError(f"There is no MCP server `{name}`.", fix)
        if not server.may_sign_in:
            cause = f"The MCP server `{name}` is a command, or has a key in its settings."
            raise UsageError(cause, "To sign in, add it with `--url` and no key.")
        return launch_of(name, server, settings, None).url or ""

    return await asyncio.to_thread(find)


def _forget_tools(connection: Connection) -> None:
    tool_cache.forget(connection.settings, connection.name, connection.principal)
