"""One HTTP request, bounded in time and size, that knows whether anything was sent."""

from __future__ import annotations

import asyncio
import importlib
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perdure.core import audit, charsets
from perdure.network.failures import failure_reason, is_proxy_error, is_untrusted

if TYPE_CHECKING:
    import httpx2

MOST_REDIRECTS = 10

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    """The headers, with names in lower case."""
    body: bytes
    truncated: bool = False
    """Whether the response had more data than `body` holds."""
    url: str = ""
    """Where it came from, after any redirects. It may hold secrets: show `describe(url)`."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def label(self) -> str | None:
        """The encoding that its header, its `<meta>` or its XML declaration names."""
        return charsets.label_of(self.headers.get("content-type", ""), self.body)

    @property
    def text(self) -> str:
        """The decoded body. What cannot be decoded becomes U+FFFD."""
        return charsets.readable(self.body, self.label)


class NotSent(Exception):
    """The receiver certainly saw no request."""

    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing
        """Whether the failure is temporary, so that a retry may succeed."""


class NoAnswer(Exception):
    """The request may have been received, and no whole answer came."""

    def __init__(self, message: str, partial: Response | None = None) -> None:
        super().__init__(message)
        self.partial = partial
        """The status and what came of the body, if the answer broke off after its headers."""


def describe(url: str) -> str:
    """The host and path, without the query and user info, where credentials tend to be."""
    parts = re.match(r"(?:[A-Za-z][\w+.-]*://)?(?:[^/?#]*@)?([^?#]*)", url.strip())
    return _CONTROL.sub("", parts[1])[:200] if parts else ""


async def send(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str],
    content: bytes | None = None,
    timeout: float,
    limit: int,
    follow_redirects: bool,
    transport: httpx2.AsyncBaseTransport | None = None,
) -> Response:
    """Sends once, on a new connection, and returns whatever status comes back.

    `timeout` covers everything, and `limit` counts bytes after decompression. Neither `headers`
    nor `content` follow a redirect to another origin. A `transport` carries each request, in place
    of the usual one. Raises NotSent or NoAnswer.
    """
    exchange = _Exchange(limit)
    try:
        async with asyncio.timeout(timeout):
            client = await asyncio.to_thread(_client, transport)
            async with client:
                request = _request(client, method, url, headers, content)
                await exchange.carry_out(client, request, follow_redirects)
    except (NotSent, NoAnswer):
        raise
    except Exception as error:
        why = f"{timeout:g} s passed" if isinstance(error, TimeoutError) else failure_reason(error)
        if isinstance(error, TimeoutError) and not exchange.sent:
            why = _blamed_on_proxy(url, why)
        if not exchange.sent or (exchange.requests == 1 and is_proxy_error(error)):
            # A certificate that is refused now will be refused again.
            lasting = is_untrusted(error)
            message = f"Could not connect to {describe(url)}: {why}."
            raise NotSent(message, passing=not lasting) from None
        if exchange.head is None:
            raise NoAnswer(f"No answer from {describe(url)}: {why}.") from None
        message = f"The answer from {describe(url)} broke off: {why}."
        raise NoAnswer(message, exchange.response(whole=False)) from None
    return exchange.response(whole=True)


class _Exchange:
    """Tracks how far a request got, in an object that survives a timeout."""

    def __init__(self, limit: int) -> None:
        self.sent = False
        self.requests = 1
        self.head: httpx2.Response | None = None
        self._body = bytearray()
        self._limit = limit

    async def carry_out(
        self, client: httpx2.AsyncClient, request: httpx2.Request, follow_redirects: bool
    ) -> None:
        request.extensions["trace"] = self._trace
        await audit.address(str(request.url))
        answer = await client.send(request, stream=True)
        for redirects in range(MOST_REDIRECTS + 1):
            if not follow_redirects or (request_after := _follow(client, answer)) is None:
                break
            await answer.aclose()
            if redirects == MOST_REDIRECTS:
                where = describe(str(request.url))
                raise NoAnswer(f"{where} redirects more than {MOST_REDIRECTS} times.")
            await audit.address(str(request_after.url))
            self.requests += 1
            answer = await client.send(request_after, stream=True)
        self.head = answer
        async for chunk in answer.aiter_bytes():
            self._body += chunk
            if len(self._body) > self._limit:
                break

    def response(self, *, whole: bool) -> Response:
        assert self.head is not None
        return Response(
            status=self.head.status_code,
            headers=dict(self.head.headers.items()),
            body=bytes(self._body[: self._limit]),
            truncated=not whole or len(self._body) > self._limit,
            url=str(self.head.url),
        )

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started"):
            # CONNECT asks a proxy for a tunnel, and the receiver sees nothing of it.
            self.sent = self.sent or details["request"].method != b"CONNECT"


def _client(transport: httpx2.AsyncBaseTransport | None) -> httpx2.AsyncClient:
    import httpx2

    from perdure.network.transport import Transport

    # Left to the first connection, these imports would stall the event loop.
    importlib.import_module("httpcore2")
    with suppress(ImportError):
        importlib.import_module("anyio._backends._asyncio")
    # At INFO it logs each URL whole, with any secret in the query.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    return httpx2.AsyncClient(
        transport=transport or Transport(),
        timeout=None,
        headers={"User-Agent": "perdure", "Connection": "close"},
    )


def _request(
    client: httpx2.AsyncClient,
    method: str,
    url: str,
    headers: Mapping[str, str],
    content: bytes | None,
) -> httpx2.Request:
    import httpx2

    encoded = {}
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise NotSent(f"{name!r} cannot be the name of a header.")
        if _CONTROL.search(value):
            raise NotSent(f"The header {name} cannot hold a line break or a control character.")
        encoded[name.encode()] = value.strip().encode(errors="replace")
    with suppress(httpx2.InvalidURL, ValueError):
        request = client.build_request(method, url.strip(), headers=encoded, content=content)
        if _is_web_address(request.url):
            return request
    raise NotSent("The URL is not valid. It needs `http://` or `https://`, a host and a real port.")


def _is_web_address(url: httpx2.URL) -> bool:
    return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 2**16


def _follow(client: httpx2.AsyncClient, answer: httpx2.Response) -> httpx2.Request | None:
    """The request that a redirect asks for, if it may be made."""
    after, before = answer.next_request, answer.request.url
    if after is None or not _is_web_address(after.url):
        return None
    if (after.url.scheme, after.url.netloc) == (before.scheme, before.netloc):
        return after
    return (
        client.build_request(after.method, after.url) if after.method in ("GET", "HEAD") else None
    )


def _blamed_on_proxy(url: str, why: str) -> str:
    from perdure.config import outbound

    with suppress(OSError, ValueError):
        if proxy := outbound.proxies().for_url(url):
            return str(proxy.failure(why))
    return why
