"""The owner's own proxy, through which a command's connections go on."""

import asyncio
from base64 import b64encode
from dataclasses import dataclass
from urllib import request
from urllib.parse import unquote, urlsplit

from perdure.core import hosts, http
from perdure.core.network import is_loopback
from perdure.core.settings import Settings
from perdure.tools.network.streams import Streams


@dataclass(frozen=True)
class Upstream:
    name: str
    port: int
    is_tls: bool
    headers: tuple[tuple[str, str], ...]
    """Its password stays with the worker."""

    @classmethod
    def of(cls, settings: Settings, scheme: str, name: str, port: int) -> "Upstream | None":
        """None if that host is reached directly. Raises OSError if the proxy cannot be used."""

        def variable(kind: str) -> str:
            found = (settings.environ.get(n) for n in (f"{kind}_proxy", f"{kind.upper()}_PROXY"))
            return next(filter(None, found), "")

        url, exempt = variable(scheme) or variable("all"), {"no": variable("no")}
        bypasses = request.proxy_bypass_environment  # type: ignore[attr-defined]
        if not url or is_loopback(name) or bypasses(hosts.with_port(name, port), exempt):
            return None
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            own_port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        except ValueError:
            own_port = None
        if not (own_port and parts.hostname and parts.scheme in ("http", "https")):
            raise OSError(f"{scheme.upper()}_PROXY must be an http:// or https:// address")
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        header = ("Proxy-Authorization", f"Basic {b64encode(login).decode()}")
        headers = (header,) if parts.username else ()
        return cls(parts.hostname, own_port, parts.scheme == "https", headers)

    async def connect(self) -> Streams:
        context = await asyncio.to_thread(http.ssl_context) if self.is_tls else None
        return await asyncio.open_connection(self.name, self.port, ssl=context)

    async def tunnel(self, name: str, port: int) -> Streams:
        reader, writer = await self.connect()
        try:
            where = hosts.with_port(name, port)
            lines = [f"CONNECT {where} HTTP/1.1", f"Host: {where}", *map(": ".join, self.headers)]
            writer.write("\r\n".join([*lines, "", ""]).encode())
            try:
                status = (await reader.readuntil(b"\r\n\r\n"))[9:12].decode(errors="replace")
            except (EOFError, asyncio.LimitOverrunError):
                status = "nothing"
            if not status.startswith("2"):
                raise OSError(f"the user's own proxy answered {status}")
        except BaseException:
            writer.close()
            raise
        return reader, writer
