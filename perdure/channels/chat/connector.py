"""Makes aiohttp, which Slack's and Discord's libraries use, follow the home's proxies and CAs."""

import asyncio
import ssl
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnector

from perdure.config import outbound
from perdure.config.proxies import Proxy
from perdure.network.failures import failure_reason, is_untrusted


class NotConnected(aiohttp.ClientConnectionError):
    """Nothing was sent. The text names the cause, and holds no URL."""

    def __init__(self, why: str, error: Exception) -> None:
        super().__init__(why)
        self.passing = not is_untrusted(error)


class Connector(aiohttp.BaseConnector):
    def __init__(self) -> None:
        super().__init__()
        self._routes: dict[object, aiohttp.BaseConnector] = {}

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> Connection:
        proxy = None
        try:
            proxy = outbound.proxies().for_url(str(req.url))
            route = proxy, await asyncio.to_thread(outbound.ssl_context)
            if route not in self._routes:
                self._routes[route] = _connector(*route)
            return await self._routes[route].connect(req, traces, timeout)
        except Exception as error:  # The errors of aiohttp-socks have no common base.
            why = failure_reason(error)
            is_the_proxys = proxy and not (isinstance(error, ssl.SSLError) or is_untrusted(error))
            raise NotConnected(
                str(proxy.failure(why)) if proxy and is_the_proxys else why, error
            ) from None

    async def close(self, **options: Any) -> None:
        for connector in self._routes.values():
            await connector.close(**options)
        await super().close(**options)


def _connector(proxy: Proxy | None, context: ssl.SSLContext) -> aiohttp.BaseConnector:
    if proxy is None:
        return aiohttp.TCPConnector(ssl=context)
    proxy_ssl = context if proxy.scheme == "https" else None
    return ProxyConnector(**proxy.socks_options(), proxy_ssl=proxy_ssl, ssl=context)
