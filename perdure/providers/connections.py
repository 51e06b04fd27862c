"""One pool of kept-alive connections for each event loop, shared by every SDK client."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2

from perdure.config.settings import Settings
from perdure.network.transport import Transport
from perdure.providers.profiles import Endpoint
from perdure.providers.wire import SdkClient

MAX_REPLY_BYTES = 64 * 1024 * 1024
"""The limit on bytes as sent. At some 300 bytes a streamed token, it is about 200,000 tokens."""
MAX_ERROR_BYTES = 1024 * 1024


class ReplyTooLarge(httpx2.RequestError):
    pass


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, *, is_error: bool) -> None:
        self._stream = stream
        self._is_error = is_error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise ReplyTooLarge(f"The reply is larger than {MAX_REPLY_BYTES >> 20} MB.")
            yield chunk
            if self._is_error and size > MAX_ERROR_BYTES:
                return

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _limit(response: httpx2.Response) -> None:
    """Limits the body's size. It is a hook, because the SDKs read an error's whole body first."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _Limited(response.stream, is_error=response.is_error)


@dataclass
class ConnectionTrace:
    is_reused: bool = True
    """The request went out on a connection that was kept alive after an earlier one."""

    async def on_event(self, name: str, _info: object) -> None:
        if name.endswith(".connect_tcp.started"):
            self.is_reused = False


_trace: ContextVar[ConnectionTrace | None] = ContextVar("connection_trace", default=None)


@contextmanager
def trace_connection() -> Iterator[ConnectionTrace]:
    """Traces the request that this task sends within the block."""
    trace = ConnectionTrace()
    token = _trace.set(trace)
    try:
        yield trace
    finally:
        _trace.reset(token)


async def _attach_trace(request: httpx2.Request) -> None:
    """Adds the current trace to a request. It is a hook, because the SDKs build the request."""
    if trace := _trace.get():
        request.extensions["trace"] = trace.on_event


def new_client(settings: Settings | None = None) -> httpx2.AsyncClient:
    """Makes an HTTP client, which the caller closes. Its imports block."""
    importlib.import_module("httpcore2")
    return httpx2.AsyncClient(
        # Long enough to outlast a usual tool call, so that a step needs no new handshake.
        transport=Transport(
            settings, limits=httpx2.Limits(max_connections=None, keepalive_expiry=30)
        ),
        # Compressed, a reply could be any size and still pass the limit.
        headers={"Accept-Encoding": "identity"},
        event_hooks={"request": [_attach_trace], "response": [_limit]},
        follow_redirects=True,
    )


class _Pool:
    def __init__(self) -> None:
        self.http = new_client()
        self.clients: dict[tuple[type[SdkClient], str], tuple[Endpoint, SdkClient]] = {}


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


async def _pool() -> _Pool:
    loop = asyncio.get_running_loop()
    return _pools.get(loop) or _pools.setdefault(loop, await asyncio.to_thread(_Pool))


async def plain_client() -> httpx2.AsyncClient:
    """The shared HTTP client, for a request that needs no SDK."""
    return (await _pool()).http


async def client_for(kind: type[SdkClient], endpoint: Endpoint) -> SdkClient:
    """The same client for as long as the endpoint's URL and credentials stay the same."""
    pool = await _pool()
    bound, client = pool.clients.get((kind, endpoint.url), (None, None))
    if client is None or bound != endpoint:
        client = await asyncio.to_thread(kind, endpoint, pool.http)
        pool.clients[kind, endpoint.url] = endpoint, client
    return client


async def close_connections() -> None:
    """Closes the pool of this event loop, once the loop will call no more models."""
    if pool := _pools.pop(asyncio.get_running_loop(), None):
        await pool.http.aclose()
