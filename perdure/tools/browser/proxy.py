"""A SOCKS5 proxy that checks each of Chromium's connections against the run's host rules.

Playwright's own routing misses redirects and workers, and would let Chromium resolve a name again.
"""

import asyncio
from contextlib import suppress
from ipaddress import ip_address

from perdure.config import proxies
from perdure.core import hosts
from perdure.tools.base import ToolRefused
from perdure.tools.browser.requests import RequestLog
from perdure.tools.sandbox.network import upstream
from perdure.tools.sandbox.network.streams import Streams, join
from perdure.tools.web.host_rules import HostRules

_NO_LOGIN = b"\x05\x00"
_GRANTED, _FAILED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))
_CONNECT, _IPV4, _NAME = 1, 1, 3
_CONNECT_SECONDS = 10
_MOST_PROBLEMS = 10


class BrowserProxy:
    def __init__(self, rules: HostRules) -> None:
        self.rules = rules
        self.requests = RequestLog()
        self._problems: dict[str, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        """Starts listening, and returns the proxy's URL."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def note(self, problem: str) -> None:
        if len(self._problems) < _MOST_PROBLEMS:
            self._problems[problem] = None

    def take_problems(self) -> list[str]:
        """Returns why connections have failed or been refused since the last call."""
        problems, self._problems = self._problems, {}
        return list(problems)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        remote = None
        try:
            with suppress(OSError, EOFError, ValueError):
                remote = await self._connect(*await _destination(reader, writer))
                writer.write(_GRANTED if remote else _FAILED)
                if remote:
                    await join((reader, writer), remote)
        finally:
            writer.close()
            if remote:
                remote[1].close()

    async def _connect(self, name: str, port: int) -> Streams | None:
        try:
            route = await self.rules.route(name, port)
            self.requests.connection(name, port)
            if isinstance(route, proxies.Proxy):
                return await upstream.connect(route, (name, port))
        except ToolRefused as error:
            self.note(str(error))
            self.requests.connection(name, port, refusal=str(error))
            return None
        except proxies.ProxyError as error:
            self.note(f"Could not connect to {hosts.with_port(name, port)}: {error}.")
            return None
        except OSError:
            self.note(f"The name {name} was not found.")
            return None
        for address in route:
            with suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port)
        self.note(f"Could not connect to {hosts.with_port(name, port)}.")
        return None


async def _destination(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[str, int]:
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(_NO_LOGIN)
    version, command, _, kind = await reader.readexactly(4)
    if (version, command) != (5, _CONNECT):
        raise ValueError("Only connections are served.")
    if kind == _NAME:
        name = (await reader.readexactly((await reader.readexactly(1))[0])).decode("ascii")
    else:
        name = str(ip_address(await reader.readexactly(4 if kind == _IPV4 else 16)))
    return name, int.from_bytes(await reader.readexactly(2))
