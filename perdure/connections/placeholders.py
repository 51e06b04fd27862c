"""Puts tokens in the place of the markers of `{connection.NAME}`, at the moment of use."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Collection, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from perdure.connections.errors import TokenUnavailable, TokenWithheld
from perdure.connections.redirects import is_loopback
from perdure.contracts.token_markers import fill, found_in, shown
from perdure.network import http

if TYPE_CHECKING:
    from perdure.connections.connection import Connection, RunEnvironment


async def token_of(
    connection: Connection, url: str | None, seconds: float, rejected: str | None = None
) -> str:
    """A current token, for a request to `url` or else for a program. Raises as `access_token`."""
    name = connection.name
    if url:
        await connection.require_host(*_host_and_port(url))
    if url and url.strip().lower().startswith("http:") and not is_loopback(url):
        cause = f"The token of `{name}` is not sent unencrypted to {http.describe(shown(url))}."
        raise TokenWithheld(cause, "Use `https://`.")
    try:
        return await asyncio.wait_for(connection.access_token(rejected), seconds)
    except TimeoutError:
        raise TokenUnavailable(f"The connection `{name}` gave no token in time.") from None


def token_now(connection: Connection, url: str | None, seconds: float) -> str:
    """`token_of` for a thread. The time limit must not wait for a refresh, which goes on."""
    with closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(token_of(connection, url, seconds))


async def fill_json(tool_env: RunEnvironment, value: Any, seconds: float) -> Any:
    """A JSON value with tokens in its strings."""
    text = json.dumps(value)
    return json.loads(fill(text, await _tokens(tool_env, [text], None, seconds, {}), _in_json))


async def tokens_for(
    tool_env: RunEnvironment, names: Collection[str], url: str, seconds: float
) -> dict[str, str]:
    """By the connection's name, for another sender to take to `url`."""
    return {
        name: await token_of(_connection(tool_env, name), url, seconds / len(names))
        for name in names
    }


def fill_now(tool_env: RunEnvironment, texts: list[str], url: str, seconds: float) -> list[str]:
    """Fills in texts that another program takes to `url`. This blocks."""
    tokens = {
        marker: token_now(_connection(tool_env, name), url, seconds)
        for marker, name in found_in(texts).items()
    }
    return [fill(text, tokens) for text in texts]


async def send(
    tool_env: RunEnvironment | None,
    method: str,
    url: str,
    *,
    headers: Mapping[str, str],
    content: bytes | None = None,
    timeout: float,
    **options: Any,
) -> http.Response:
    """`http.send` with tokens for markers, and once more with new ones after a 401.

    It may also raise SignInNeeded, and then nothing has taken effect.
    """
    body, deadline = (content or b"").decode("latin-1"), time.monotonic() + timeout
    texts = [url, *headers.values(), body]
    if not (tool_env and found_in(texts)):
        return await http.send(
            method, url, headers=headers, content=content, timeout=timeout, **options
        )
    kind = next((value for name, value in headers.items() if name.lower() == "content-type"), "")
    in_body = _in_url if "urlencoded" in kind else _in_json if "json" in kind else str

    async def current(rejected: Mapping[str, str]) -> dict[str, str]:
        # A write that runs out of time is in doubt, so half of the time is kept for it.
        seconds = (deadline - time.monotonic()) / 2
        try:
            return await _tokens(tool_env, texts, url, seconds, rejected)
        except (TokenUnavailable, TokenWithheld) as error:
            raise http.NotSent(str(error), passing=isinstance(error, TokenUnavailable)) from None

    async def send_with(tokens: Mapping[str, str]) -> http.Response:
        return await http.send(
            method,
            fill(url, tokens, _in_url),
            headers={name: fill(value, tokens) for name, value in headers.items()},
            content=content and fill(body, tokens, in_body).encode("latin-1", "replace"),
            timeout=round(deadline - time.monotonic(), 1),
            **options,
        )

    answer = await send_with(tokens := await current({}))
    # A redirect to another origin drops the token, so a 401 from there says nothing about it.
    is_rejected = answer.status == 401 and _origin(answer.url) == _origin(url)
    if is_rejected and (renewed := await current(tokens)) != tokens:
        return await send_with(renewed)
    return answer


async def _tokens(
    tool_env: RunEnvironment,
    texts: list[str],
    url: str | None,
    seconds: float,
    rejected: Mapping[str, str],
) -> dict[str, str]:
    used = found_in(texts)
    return {
        marker: await token_of(
            _connection(tool_env, name), url, seconds / len(used), rejected.get(marker)
        )
        for marker, name in used.items()
    }


def _connection(tool_env: RunEnvironment, name: str) -> Connection:
    from perdure.connections.connection import Connection  # Checking a contract loads no SQL.

    return Connection.of(tool_env, name)


def _host_and_port(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url.strip())
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return "", 0


def _origin(url: str) -> tuple[str, str, int | None]:
    import httpx2

    parsed = httpx2.URL(url.strip())
    return parsed.scheme, parsed.host, parsed.port


def _in_url(token: str) -> str:
    return quote(token, safe="")


def _in_json(token: str) -> str:
    return json.dumps(token)[1:-1]
