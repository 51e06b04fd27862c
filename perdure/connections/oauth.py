"""OAuth 2: the authorization code flow with PKCE, refreshing, and revoking."""

import asyncio
import json
import secrets
import time
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7009 import prepare_revoke_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from pydantic import BaseModel

from perdure.connections import endpoints, locks
from perdure.connections.connection import LINK_LIFETIME, Connection, Flow
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.connections.kinds import OAuthSettings
from perdure.core.errors import UsageError
from perdure.core.ids import derived_id
from perdure.store.database import StoreUnavailable

_TOKENS = "tokens"
_FAILURE = "refresh failure"
_EARLY_SECONDS = 300


class OAuthTokens(BaseModel):
    oauth: OAuthSettings
    """With every endpoint filled in. The refresh token goes only to the server that issued it."""
    access_token: str
    refresh_token: str | None = None
    issued_at: float
    expires_at: float | None = None

    @classmethod
    def of(cls, answer: dict[str, Any], oauth: OAuthSettings, asked_at: float) -> "OAuthTokens":
        token, refresh = answer.get("access_token"), answer.get("refresh_token")
        if not (token and isinstance(token, str)):
            raise TokenUnavailable("The sign-in server's answer holds no token.")
        tokens = cls(oauth=oauth, access_token=token, issued_at=asked_at)
        tokens.refresh_token = refresh if refresh and isinstance(refresh, str) else None
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            tokens.expires_at = (
                asked_at + seconds if (seconds := int(answer["expires_in"])) else None
            )
        return tokens

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    @property
    def is_due(self) -> bool:
        """Whether it has under five minutes left, or under half of a shorter life."""
        if self.expires_at is None or not self.refresh_token:
            return self.has_expired
        early = min(_EARLY_SECONDS, (self.expires_at - self.issued_at) / 2)
        return self.expires_at - early <= time.time()


class _Pending(BaseModel):
    oauth: OAuthSettings
    verifier: str


class OAuthFlow(Flow):
    async def begin(self, connection: Connection, oauth: OAuthSettings) -> str:
        oauth = await endpoints.discover(oauth)
        if not (oauth.authorization_url and oauth.token_url):
            fix = "Give `--issuer`, or `--authorization-url` and `--token-url`."
            raise UsageError(f"Perdure does not know where `{connection.name}` signs in.", fix)
        if not oauth.client_id:
            raise UsageError(f"`{connection.name}` has no client.", "Give `--client-id`.")
        state, pending = (
            secrets.token_hex(16),
            _Pending(oauth=oauth, verifier=secrets.token_hex(32)),
        )
        lifetime = LINK_LIFETIME.total_seconds()
        await connection.records.set(_pending_key(state), pending.model_dump_json(), lifetime)
        more = {
            **oauth.parameters,
            "code_challenge": create_s256_code_challenge(pending.verifier),
            "code_challenge_method": "S256",
        }
        return prepare_grant_uri(
            oauth.authorization_url,
            oauth.client_id,
            "code",
            oauth.redirect_uri,
            " ".join(oauth.scopes),
            state,
            **more,
        )

    async def finish(self, connection: Connection, oauth: OAuthSettings, final_url: str) -> None:
        query = dict(parse_qsl(urlsplit(final_url).query))
        key, again = _pending_key(query.get("state", "")), "Open the link again."
        if (stored := await connection.records.get(key)) is None:
            raise UsageError("This sign-in is over.", f"Run `perdure connect {connection.name}`.")
        if "code_challenge" in query and "code" not in query:
            fix = "Open it in a browser, sign in, and give the address at which that ends."
            raise UsageError("This is the link that begins the sign-in.", fix)
        pending = _Pending.model_validate_json(stored)
        oauth = pending.oauth
        try:
            if "code" not in query:
                raise endpoints.Refused(
                    query.get("error", "no code"), query.get("error_description")
                )
            form = prepare_token_request(
                "authorization_code",
                redirect_uri=oauth.redirect_uri,
                code=query["code"],
                code_verifier=pending.verifier,
                **_resource(oauth),
            )
            await self.sign_in_with(connection, oauth, form)
        except endpoints.Refused as error:
            raise UsageError(f"The server refused the sign-in ({error}).", again) from None
        await connection.records.set(key, None)

    async def sign_in_with(self, connection: Connection, oauth: OAuthSettings, form: str) -> None:
        """Stores the tokens that a grant yields. Raises Refused or TokenUnavailable."""
        asked_at = time.time()
        tokens = OAuthTokens.of(await endpoints.post(oauth, oauth.token_url, form), oauth, asked_at)
        await connection.records.set(_TOKENS, tokens.model_dump_json())

    async def tokens(self, connection: Connection) -> OAuthTokens:
        return OAuthTokens.model_validate_json(await _stored(connection))

    async def access_token(self, connection: Connection, rejected: str | None) -> str:
        asked_at, seen = time.time(), await self.tokens(connection)
        is_rejected = seen.access_token == rejected
        if not (seen.is_due or is_rejected):
            return seen.access_token
        try:
            return await locks.exclusively(
                connection.records, lambda: self._refresh(connection, seen, asked_at)
            )
        except TokenUnavailable:
            if is_rejected or seen.has_expired:
                raise
            return seen.access_token

    async def token_despite_lapse(self, connection: Connection) -> str | None:
        """With no refresh to ask the sign-in server, the 401 may be one job's own mistake."""
        tokens = await self.tokens(connection)
        return None if tokens.refresh_token or tokens.has_expired else tokens.access_token

    async def revoke(self, connection: Connection) -> bool:
        tokens = await self.tokens(connection)
        if not (url := tokens.oauth.revocation_url):
            return False
        hint = "refresh_token" if tokens.refresh_token else "access_token"
        form, _ = prepare_revoke_token_request(getattr(tokens, hint), hint)
        try:
            await endpoints.post(tokens.oauth, url, form)
        except endpoints.Refused as error:
            return error.code == "invalid_token"  # Google's word for one that is revoked already.
        return True

    async def _refresh(self, connection: Connection, seen: OAuthTokens, asked_at: float) -> str:
        """Replaces the tokens that the caller saw, unless another worker has. Needs the lock."""
        records, stored = connection.records, await _stored(connection)
        old = OAuthTokens.model_validate_json(stored)
        if old.issued_at != seen.issued_at and not old.has_expired:
            return old.access_token
        # Callers who waited for the lock share a failure, and do not each wait for their own.
        failed_at, why = json.loads(await records.get(_FAILURE) or '[0, ""]')
        if failed_at > asked_at:
            raise TokenUnavailable(why)
        try:
            new = await self._renewed(connection.name, old)
        except TokenUnavailable as error:
            why = f"The connection `{connection.name}` could not be refreshed. {error.cause}"
            await records.set(_FAILURE, json.dumps([time.time(), why]), 60)
            raise TokenUnavailable(why) from None
        except SignInNeeded:
            if await _stored(connection) == stored:
                raise
        else:
            await _keep(connection, stored, new)
        return (await self.tokens(connection)).access_token

    async def _renewed(self, name: str, old: OAuthTokens) -> OAuthTokens:
        if not old.refresh_token:
            fate = "has ended" if old.has_expired else "got a 401"
            raise SignInNeeded(name, f"its token {fate}, and the server gave no way to renew it")
        oauth, asked_at = old.oauth, time.time()
        form = prepare_token_request(
            "refresh_token", refresh_token=old.refresh_token, **_resource(oauth)
        )
        try:
            answer = await endpoints.refresh(oauth, oauth.token_url, form)
        except endpoints.Refused as error:
            raise SignInNeeded(name, f"the server refused to renew it ({error})") from None
        new = OAuthTokens.of(answer, oauth, asked_at)
        new.refresh_token = new.refresh_token or old.refresh_token
        return new


async def _stored(connection: Connection) -> str:
    if (stored := await connection.records.get(_TOKENS)) is None:
        raise SignInNeeded(connection.name, "nobody has signed in")
    return stored


async def _keep(connection: Connection, old: str, new: OAuthTokens) -> None:
    """Stores the tokens, unless a sign-in or a removal came first.

    It waits out an outage of the store, since this process holds the only copy.
    """
    while True:
        with suppress(StoreUnavailable):
            await connection.records.compare_and_set(_TOKENS, old, new.model_dump_json())
            return
        await asyncio.sleep(1)


def _resource(oauth: OAuthSettings) -> dict[str, str]:
    """The one parameter of the link that each request for tokens repeats (RFC 8707)."""
    return {name: value for name, value in oauth.parameters.items() if name == "resource"}


def _pending_key(state: str) -> str:
    return f"verifier/{derived_id(state)}"
