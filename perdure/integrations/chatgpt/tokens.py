"""Gets and refreshes the account's tokens. A refresh token works once."""

import asyncio
import re
import time
from typing import Any
from urllib.parse import urlencode

from perdure.config.settings import Settings
from perdure.connections import endpoints
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.connections.kinds import OAuthSettings
from perdure.integrations.chatgpt import account as accounts
from perdure.integrations.chatgpt.account import Account, PlanTokens
from perdure.integrations.chatgpt.names import API, NAME

_USUAL_SECONDS = 3600
_MARGIN_SECONDS = 120


async def access_token(settings: Settings, rejected: str | None) -> str:
    """Raises SignInNeeded or TokenUnavailable."""

    def current() -> tuple[Account, PlanTokens, bool]:
        account = accounts.signed_in(settings)
        if not (account and (tokens := accounts.tokens_of(settings, account))):
            raise SignInNeeded(NAME, "this host has no tokens for it")
        return account, tokens, tokens.access == rejected or time.time() >= tokens.refresh_at

    async def refresh() -> str:
        account, old, is_still_due = current()
        if not is_still_due:
            return old.access
        try:
            answer = await post(
                account,
                "token",
                grant_type="refresh_token",
                refresh_token=old.refresh,
                resource=API,
            )
            new = from_answer({"refresh_token": old.refresh} | answer)
        except endpoints.Refused as refusal:
            if refusal.code == "invalid_client":
                account.client_id = ""
            accounts.write(settings, account, None)
            raise SignInNeeded(NAME, f"OpenAI has ended it ({refusal})") from None
        except TokenUnavailable:
            if old.access != rejected and time.time() < old.expires_at:
                return old.access
            raise
        accounts.write(settings, account, new)
        return new.access

    _, tokens, is_due = await asyncio.to_thread(current)
    return await accounts.exclusively(settings, refresh) if is_due else tokens.access


async def post(account: Account, endpoint: str, /, **form: str) -> dict[str, Any]:
    """Raises Refused or TokenUnavailable."""
    url = f"{account.issuer}/api/accounts/oauth/{endpoint}"
    send = endpoints.refresh if "refresh_token" in form else endpoints.post
    return await send(OAuthSettings(client_id=account.client_id), url, urlencode(form))


def from_answer(answer: dict[str, Any]) -> PlanTokens:
    access, refresh, seconds = map(answer.get, ("access_token", "refresh_token", "expires_in"))
    if not (
        isinstance(access, str) and isinstance(refresh, str) and re.fullmatch("[!-~]+", access)
    ):
        raise TokenUnavailable("OpenAI's answer lacks a token.", "Try again later.")
    seconds = seconds if isinstance(seconds, int) and 0 <= seconds < 2**31 else _USUAL_SECONDS
    ends = time.time() + seconds
    refresh_at = ends - min(_MARGIN_SECONDS, seconds / 2)
    return PlanTokens(access=access, refresh=refresh, refresh_at=refresh_at, expires_at=ends)
