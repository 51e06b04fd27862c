"""Listens on this machine for the browser that a sign-in sends back."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from urllib.parse import parse_qsl, urlsplit

from perdure.core import hosts
from perdure.core.errors import PerdureError

DEFAULT = "http://127.0.0.1/callback"
LONGEST_URL = 16_000

_SECONDS_TO_ASK = 10


def is_loopback(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        return (
            hosts.is_loopback(parts.hostname or "") and parts.scheme == "http" and parts.port != 0
        )
    return False


def with_port(redirect_uri: str) -> str:
    """Gives a free port to a loopback address that has none."""
    parts = urlsplit(redirect_uri := redirect_uri or DEFAULT)
    if not is_loopback(redirect_uri) or parts.port:
        return redirect_uri
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return parts._replace(netloc=f"{parts.netloc}:{probe.getsockname()[1]}").geturl()


def local_origin(link: str) -> str | None:
    """Where on this machine a sign-in link leads back to, if it does."""
    back = dict(parse_qsl(urlsplit(link).query)).get("redirect_uri", "")
    return f"http://{urlsplit(back).netloc}" if is_loopback(back) else None


class Listener:
    """Passes each final URL to `finish`, and shows the browser what that returns."""

    def __init__(self, origin: str, finish: Callable[[str], Awaitable[str]]) -> None:
        self._origin, self._finish = origin, finish
        self._server: asyncio.Server | None = None
        # A browser may ask twice, and a server may end a grant whose code is used again.
        self._finishing = asyncio.Lock()

    async def start(self) -> None:
        """Does nothing if it has started, or if the port is taken."""
        parts = urlsplit(self._origin)
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
        with suppress(OSError):
            self._server = self._server or await asyncio.start_server(
                self._answer, host, parts.port or 80, limit=4 * LONGEST_URL
            )

    async def close(self) -> None:
        """Lets a browser that is waiting get its answer."""
        if self._server:
            self._server.close()
        async with self._finishing:
            pass

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _SECONDS_TO_ASK)
            method, target, _ = head.decode(errors="replace").split(" ", 2)
            status, text = "404 Not Found", "This is not the end of a sign-in."
            if method == "GET" and target.startswith("/") and "state=" in target:
                try:
                    async with self._finishing:
                        status, text = "200 OK", await self._finish(self._origin + target)
                except PerdureError as error:
                    status, text = "400 Bad Request", str(error)
            kind = "Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff"
            writer.write(f"HTTP/1.0 {status}\r\n{kind}\r\n\r\n{text}\n".encode(errors="replace"))
