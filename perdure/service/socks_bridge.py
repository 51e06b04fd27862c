"""Offers a SOCKS proxy as an HTTP proxy on loopback, since the conda client speaks only that."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

from perdure.config.proxies import Proxy, ProxyError
from perdure.tools.sandbox.network import streams, upstream


@asynccontextmanager
async def bridged(proxy: Proxy, failures: list[ProxyError]) -> AsyncIterator[Proxy]:
    """Runs the bridge.

    It has a password, so that other local users cannot use the owner's proxy.
    """

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            if not (head.startswith("CONNECT ") and bridge.headers[0][1] in head):
                return
            to = urlsplit(f"//{head.split()[1]}")
            try:
                remote = await upstream.connect(proxy, (to.hostname or "", to.port or 443))
            except ProxyError as error:
                failures.append(error)
                return
            with closing(remote[1]):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await streams.join((reader, writer), remote)

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        port = server.sockets[0].getsockname()[1]
        bridge = Proxy(proxy.variable, "http", "127.0.0.1", port, "perdure", secrets.token_hex())
        yield bridge
