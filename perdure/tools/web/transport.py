"""Carries each request, a redirected one too, to an address that has just been checked."""

import asyncio

import httpx2

from perdure.config import outbound
from perdure.config.proxies import Proxy
from perdure.core import audit
from perdure.network import http
from perdure.network.transport import Transport
from perdure.tools.base import ToolRefused
from perdure.tools.web.host_rules import HostRules, require_no_secret

_CONNECT_SECONDS = 10


class CheckedTransport(httpx2.AsyncBaseTransport):
    def __init__(self, rules: HostRules) -> None:
        self._rules = rules
        self._opened: list[httpx2.AsyncBaseTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, name = request.url, request.url.raw_host.decode()
        try:
            require_no_secret(self._rules.masker, str(url))
            port = url.port or (443 if url.scheme == "https" else 80)
            find = self._rules.route if url.scheme == "https" else self._rules.addresses
            route = await find(name, port)
        except ToolRefused as error:
            before = f"It redirects to {http.describe(str(url))}. " if self._opened else ""
            await audit.address(str(url), refused=True)
            await audit.refusal(f"{before}{error}")
            raise http.NotSent(self._rules.masker.text(f"{before}{error}")) from None
        if isinstance(route, Proxy):
            self._opened.append(through := Transport())
            return await through.handle_async_request(request)
        *first, last = route
        # Each request has its own pool, or it could reuse a connection that was verified for
        # another name.
        pool = httpx2.AsyncHTTPTransport(verify=await asyncio.to_thread(outbound.ssl_context))
        self._opened.append(pool)
        for address in first:
            try:
                return await pool.handle_async_request(_to(address, name, request))
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await pool.handle_async_request(_to(last, name, request))

    async def aclose(self) -> None:
        for pool in self._opened:
            await pool.aclose()


def _to(address: str, name: str, request: httpx2.Request) -> httpx2.Request:
    """Redirects a request to an IP address.

    The `Host` header and the certificate still use the name.
    """
    more = {"sni_hostname": name, "timeout": {"connect": _CONNECT_SECONDS}}
    return httpx2.Request(
        request.method,
        request.url.copy_with(host=address),
        headers=request.headers,
        stream=request.stream,
        extensions={**request.extensions, **more},
    )
