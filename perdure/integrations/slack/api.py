"""Requests to Slack's Web API, and what each failure means."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat import hosted
from perdure.channels.chat.base import MarkupRefused, RateLimited
from perdure.channels.chat.connector import Connector, NotConnected

BOT_TOKEN = "SLACK_BOT_TOKEN"
APP_TOKEN = "SLACK_APP_TOKEN"

Json = dict[str, Any]

_PREFIXES = {BOT_TOKEN: "xoxb-", APP_TOKEN: "xapp-"}
_BAD_TOKEN = {"invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired"}
_BAD_TOKEN |= {"not_allowed_token_type"}
_PARTLY_DONE = {"internal_error", "fatal_error"}
_TRANSIENT = {"service_unavailable", "request_timeout", "team_added_to_org"}
_GONE = {"message_not_found", "file_not_found", "file_deleted"}
_FIXES = {
    "not_in_channel": "Invite the bot to the channel.",
    "channel_not_found": "Check the channel's id, and invite the bot to it.",
}

# At DEBUG it logs each answer, and one of them holds the socket's ticket.
logging.getLogger("slack_sdk").setLevel(logging.INFO)


class SlackApi:
    def __init__(self, base_url: str, tokens: Mapping[str, str]) -> None:
        self.base_url, self.tokens = base_url, tokens

    async def read(self, method: str, variable: str = BOT_TOKEN, /, **fields: Any) -> Json:
        """Calls a method that posts nothing, so that a lost answer is safe to retry."""
        with hosted.reading():
            return await self._request(method, variable, params=_stated(fields))

    async def call(self, method: str, /, **fields: Any) -> Json:
        return await self._request(method, BOT_TOKEN, json=_stated(fields))

    async def _request(self, method: str, variable: str, **body: Any) -> Json:
        token, prefix = self.tokens[variable], _PREFIXES[variable]
        if not re.fullmatch(f"{prefix}[!-~]+", token):
            raise hosted.refused("Slack", variable, f"it must start with {prefix}")
        try:
            timeout = aiohttp.ClientTimeout(hosted.TIMEOUT)
            async with aiohttp.ClientSession(connector=Connector(), timeout=timeout) as session:
                # The default handler sends again when a connection breaks, which can post twice.
                client = AsyncWebClient(token, self.base_url, session=session, retry_handlers=[])
                client.proxy = None  # The connector chooses the proxy, not the library.
                answer = (await client.api_call(method, **body)).data
        except SlackApiError as error:
            raise _failure(error.response, variable) from None
        except NotConnected as error:
            raise Undelivered(f"Could not connect to Slack: {error}.", error.passing) from None
        except (aiohttp.ClientError, OSError) as error:
            raise MaybeDelivered(f"No answer from Slack ({type(error).__name__}).") from None
        # The library raises these for an answer that is not JSON.
        except (AttributeError, ValueError):
            answer = b""
        if not isinstance(answer, dict):
            raise MaybeDelivered("The answer was not Slack's. Check `base_url`.")
        return answer


class SlackNotFound(Undelivered):
    """There is no such message or file."""


def _failure(response: Any, variable: str) -> Exception:
    status = getattr(response, "status_code", None) or response.status
    data = getattr(response, "data", None)
    answer = data if isinstance(data, dict) else {}
    code = str(answer.get("error") or f"status {status}")[:100]
    if status == 429 or code in ("ratelimited", "rate_limited"):
        wait = hosted.seconds(response.headers.get("Retry-After"))
        return RateLimited("Slack asks for a pause.", wait)
    if status >= 500:
        return hosted.broke("Slack", status)
    if code in _PARTLY_DONE or (status == 200 and not answer):
        return MaybeDelivered(f"Slack failed ({code}).")
    if code in _BAD_TOKEN:
        return hosted.refused("Slack", variable, code)
    if code.startswith("invalid_blocks"):
        return MarkupRefused(f"Slack refused: {code}.")
    fix = _FIXES.get(code, "")
    if code == "missing_scope":
        fix = f"Give {variable} the scope {answer.get('needed')}, and install the app again."
    kind = SlackNotFound if code in _GONE else Undelivered
    return kind(f"Slack refused: {code}. {fix}".strip(), passing=code in _TRANSIENT)


def _stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
