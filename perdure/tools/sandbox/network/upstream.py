"""Connections through the owner's own proxy, for commands and the browser."""

import asyncio

from python_socks.async_.asyncio import Proxy as SocksProxy

from perdure.config import outbound
from perdure.config.proxies import Proxy
from perdure.core import hosts
from perdure.network.failures import failure_reason
from perdure.tools.sandbox.network.streams import Streams

_SECONDS = 15


async def connect(proxy: Proxy, to: tuple[str, int] | None = None) -> Streams:
    """Opens a tunnel to `to`, or else a connection to the proxy itself. Raises ProxyError."""
    try:
        async with asyncio.timeout(_SECONDS):
            if proxy.is_socks and to:
                made = await SocksProxy(**proxy.socks_options()).connect(*to)
                return await asyncio.open_connection(sock=made)
            is_tls = proxy.scheme == "https"
            context = await asyncio.to_thread(outbound.ssl_context) if is_tls else None
            streams = await asyncio.open_connection(proxy.host, proxy.port, ssl=context)
            return await _tunnel(proxy, streams, hosts.with_port(*to)) if to else streams
    except Exception as error:  # The errors of python-socks have no common base.
        raise proxy.failure(failure_reason(error)) from None


async def _tunnel(proxy: Proxy, streams: Streams, where: str) -> Streams:
    reader, writer = streams
    try:
        lines = [f"CONNECT {where} HTTP/1.1", f"Host: {where}", *map(": ".join, proxy.headers)]
        writer.write("\r\n".join([*lines, "", ""]).encode())
        try:
            status = (await reader.readuntil(b"\r\n\r\n"))[9:12].decode(errors="replace")
        except (EOFError, asyncio.LimitOverrunError):
            status = "nothing"
        if not status.startswith("2"):
            raise OSError(f"it answered {status}")
    except BaseException:
        writer.close()
        raise
    return streams
