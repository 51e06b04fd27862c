"""`perdure connect chatgpt`. The first sign-in registers a client of this person's own."""

import json
import secrets
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from pydantic import BaseModel

from perdure.connections import endpoints
from perdure.connections.connection import LINK_LIFETIME, Connection, Flow
from perdure.connections.errors import SignInNeeded, TokenUnavailable, TokenWithheld
from perdure.connections.kinds import OAuthSettings
from perdure.core.errors import UsageError
from perdure.core.labels import one_line
from perdure.integrations.chatgpt import account as accounts
from perdure.integrations.chatgpt import tokens
from perdure.integrations.chatgpt.account import Account
from perdure.integrations.chatgpt.names import API, NAME, PLAN_SCOPE
from perdure.network import http

_NEW_CLIENT = "dynamic_agent_client"
_CLOCK_SKEW_SECONDS = 300
_AGAIN = f"Run `perdure connect {NAME}` again."


class _Pending(BaseModel):
    verifier: str
    nonce: str
    client_id: str
    """Empty if the sign-in registers one."""


class ChatGptFlow(Flow):
    async def begin(self, connection: Connection, oauth: OAuthSettings) -> str:
        if connection.name != NAME or oauth.client_id or oauth.client_secret:
            cause = "OpenAI issues Perdure's client, and allows no other program's to be used."
            raise UsageError(cause, f"Run `perdure connect {NAME}`, with no other name or client.")
        endpoints.require_secure(issuer := oauth.issuer.rstrip("/"))

        async def identities() -> tuple[Account, str]:
            return accounts.of(connection.settings, connection.principal), accounts.host_id(
                connection.settings
            )

        account, host_id = await accounts.exclusively(connection.settings, identities)
        state, client_id = (
            secrets.token_hex(16),
            account.client_id if account.issuer == issuer else "",
        )
        pending = _Pending(
            verifier=secrets.token_hex(32), nonce=secrets.token_hex(16), client_id=client_id
        )
        lifetime = LINK_LIFETIME.total_seconds()
        await connection.records.set(_key(state), pending.model_dump_json(), lifetime)
        query = {
            "client_id": client_id or _NEW_CLIENT,
            **({} if client_id else {"agent_name_hint": "Perdure"}),
            # Only consent asks again for a use of the plan that was declined.
            **({"prompt": "consent"} if client_id and not account.subject else {}),
            "ext_agent_host_id": host_id,
            "response_type": "code",
            "redirect_uri": oauth.redirect_uri,
            "scope": " ".join(oauth.scopes),
            "resource": API,
            "nonce": pending.nonce,
            "code_challenge_method": "S256",
            "code_challenge": create_s256_code_challenge(pending.verifier),
            "state": state,
        }
        return f"{issuer}/api/accounts/authorize?{urlencode(query)}"

    async def finish(self, connection: Connection, oauth: OAuthSettings, final_url: str) -> None:
        query = dict(parse_qsl(urlsplit(final_url).query))
        if not (stored := await connection.records.get(_key(query.get("state", "")))):
            raise UsageError("This sign-in has ended.", _AGAIN)
        if "error" in query or not query.get("code"):
            why = one_line(query.get("error", "no code"), 80)
            raise UsageError(f"The sign-in was refused ({why}).", _AGAIN)
        pending = _Pending.model_validate_json(stored)
        client_id = query.get("client_id", pending.client_id)
        if client_id in ("", _NEW_CLIENT) or pending.client_id not in ("", client_id):
            raise UsageError("This address does not name the client that was issued.", _AGAIN)

        async def exchange() -> None:
            settings, known = (
                connection.settings,
                accounts.of(connection.settings, connection.principal),
            )
            issued = {"issuer": oauth.issuer.rstrip("/"), "client_id": client_id}
            account = known.model_copy(update=issued)
            if not known.subject:  # So that a second try registers no second client.
                accounts.write(settings, account, None)
            try:
                answer = await tokens.post(
                    account,
                    "token",
                    grant_type="authorization_code",
                    code=query["code"],
                    code_verifier=pending.verifier,
                    redirect_uri=oauth.redirect_uri,
                    resource=API,
                )
            except endpoints.Refused as refusal:
                fix = f"It needs a Plus or Pro plan. {_AGAIN}"
                raise UsageError(f"OpenAI refused the sign-in ({refusal}).", fix) from None
            subject = await _verified_subject(account, str(answer.get("id_token")), pending.nonce)
            if known.subject not in ("", subject):
                fix = f"To change accounts, first run `perdure connections remove {NAME}`."
                raise UsageError("This is another ChatGPT account than the one connected.", fix)
            if PLAN_SCOPE not in str(answer.get("scope")).split():
                fix = (
                    f"Allow it in `perdure connect {NAME}`, or use an API key with `openai/MODEL`."
                )
                raise UsageError("The sign-in does not allow the use of your plan.", fix)
            account.subject = subject
            accounts.write(settings, account, tokens.from_answer(answer))

        await accounts.exclusively(connection.settings, exchange)
        await connection.records.set(_key(query["state"]), None)

    async def access_token(self, connection: Connection, rejected: str | None) -> str:
        cause = f"By OpenAI's terms, the token of `{NAME}` is only for Perdure's own model calls."
        raise TokenWithheld(cause, "Give this request an API key.")

    async def keep_alive(self, connection: Connection) -> None:
        with suppress(SignInNeeded):  # Its tokens are on one host, which may be another.
            await tokens.access_token(connection.settings, None)

    async def revoke(self, connection: Connection) -> bool:
        async def sign_out() -> bool:
            account = accounts.of(connection.settings, connection.principal)
            held = accounts.tokens_of(connection.settings, account)
            accounts.write(connection.settings, Account(principal=account.principal), None)
            with suppress(endpoints.Refused):
                if held:
                    form = {"token": held.refresh, "token_type_hint": "refresh_token"}
                    await tokens.post(account, "revoke", **form)
                    return True
            return False

        return await accounts.exclusively(connection.settings, sign_out)


async def _verified_subject(account: Account, id_token: str, nonce: str) -> str:
    url = f"{account.issuer}/.well-known/jwks.json"
    try:
        answer = await http.send(
            "GET", url, headers={}, timeout=30, limit=200_000, follow_redirects=False
        )
    except (http.NotSent, http.NoAnswer) as error:
        raise TokenUnavailable(str(error), _AGAIN) from None
    try:
        keys = jwt.PyJWKSet(json.loads(answer.body)["keys"])
        claims = jwt.decode(
            id_token,
            keys[jwt.get_unverified_header(id_token)["kid"]],
            algorithms=["RS256"],
            audience=account.client_id,
            issuer=account.issuer,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "sub", "nonce"]},
        )
    except (jwt.PyJWTError, ValueError, LookupError, TypeError):
        claims = {}
    if claims.get("nonce") != nonce:
        raise UsageError("The identity in OpenAI's answer could not be verified.", _AGAIN)
    return str(claims["sub"])


def _key(state: str) -> str:
    return f"pending/{state}"
