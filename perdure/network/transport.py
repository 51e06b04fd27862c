"""The transport of every HTTP client. It chooses the proxy anew for each request and redirect."""

import asyncio
import ssl
from typing import Any

import httpx2

from perdure.config import outbound
from perdure.config.proxies import Proxy
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.network.failures import failure_reason

_Route = tuple[Proxy | None, ssl.SSLContext | None]


class GatewayError(httpx2.NetworkError):
    """The proxy answered in the server's place, and the server may have seen the request."""


class Transport(httpx2.AsyncBaseTransport):
    """Raises httpx2.ProxyError, with the fix, if the proxy kept the request from being sent."""

    def __init__(self, settings: Settings | None = None, **options: Any) -> None:
        self._settings = settings
        self._options = options
        self._pools: dict[_Route, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            proxy, context = route = await asyncio.to_thread(_route, self._settings, request.url)
        except (OSError, PerdureError) as error:
            raise httpx2.ProxyError(str(error)) from None
        if route not in self._pools:
            self._pools[route] = httpx2.AsyncHTTPTransport(
                verify=context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=_for_httpx(proxy, context) if proxy else None,
                **self._options,
            )
        if proxy is None:
            return await self._pools[route].handle_async_request(request)
        return await _through(proxy, self._pools[route], request)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


def _route(settings: Settings | None, url: httpx2.URL) -> _Route:
    proxy = outbound.proxies(settings).for_url(str(url))
    needs_tls = url.scheme == "https" or (proxy and proxy.scheme == "https")
    return proxy, outbound.ssl_context(settings) if needs_tls else None


def _for_httpx(proxy: Proxy, context: ssl.SSLContext | None) -> httpx2.Proxy:
    return httpx2.Proxy(proxy.url, ssl_context=context if proxy.scheme == "https" else None)


async def _through(
    proxy: Proxy, pool: httpx2.AsyncHTTPTransport, request: httpx2.Request
) -> httpx2.Response:
    extensions, is_past_proxy = request.extensions, False

    async def trace(event: str, details: dict[str, Any]) -> None:
        nonlocal is_past_proxy
        if event.endswith("send_request_headers.started"):
            is_past_proxy = details["request"].method != b"CONNECT"
        elif event.endswith("start_tls.started"):
            # A `connection.` event is TLS with the proxy itself.
            is_past_proxy = not event.startswith("connection.")
        if outer := extensions.get("trace"):
            await outer(event, details)

    request.extensions = {**extensions, "trace": trace}
    try:
        response = await pool.handle_async_request(request)
    except Exception as error:  # The SOCKS library's errors are not httpx's.
        if is_past_proxy:
            raise
        raise httpx2.ProxyError(str(proxy.failure(failure_reason(error)))) from None
    finally:
        request.extensions = extensions
    # In a tunnel, every answer is the server's own.
    status, is_forwarded = response.status_code, request.url.scheme == "http" and not proxy.is_socks
    is_unsent = status == 407 or (status == 503 and "x-squid-error" in response.headers)
    if is_forwarded and (is_unsent or status in (502, 504)):
        await response.aclose()
        kind = httpx2.ProxyError if is_unsent else GatewayError
        raise kind(str(proxy.failure(f"it answered {status}")))
    return response
