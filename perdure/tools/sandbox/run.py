"""Runs a command line from `bubblewrap.confine`, with the run's network and the sandbox's limits.

Bubblewrap reports its first process and then waits, so both are set up before the command starts.
"""

import asyncio
import json
import os
import signal
import socket
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from perdure.core.disk import real
from perdure.core.errors import PerdureError
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.sandbox import bubblewrap
from perdure.tools.sandbox.limits import Watchdog
from perdure.tools.sandbox.network.egress import Egress, Traffic
from perdure.tools.sandbox.network.namespace import Namespace
from perdure.tools.sandbox.network.proxy import SandboxProxy
from perdure.tools.sandbox.network.servers import Servers, on_host_network
from perdure.tools.sandbox.network.streams import Listeners
from perdure.tools.sandbox.supervisor import kernel
from perdure.tools.shell.process import ProcessResult, run_program

_TICK, _SLOW_TICK = 0.1, 1
_HOSTS_FILE = Path("/etc/hosts")


class SandboxRun:
    """The sandbox of one command.

    Only a background command's servers can be reached from outside.
    """

    def __init__(self, tool_env: ToolEnvironment, *, is_background: bool = False) -> None:
        self.traffic = Traffic()
        self._tool_env, self._is_background = tool_env, is_background
        self._proxy = (
            None if tool_env.network is True else SandboxProxy(Egress(tool_env, self.traffic))
        )
        self._listeners = Listeners()
        self._servers: Servers | None = None
        self._watchdog: Watchdog | None = None
        self._failure = ""

    async def run(self, argv: Sequence[str], **options: Any) -> ProcessResult:
        """Runs `argv`, which ends in the sandbox's command line. `options` go to `run_program`."""
        end = argv.index("--", argv.index(bubblewrap.program(self._tool_env.settings)))
        async with AsyncExitStack() as stack:
            mine, theirs = map(stack.enter_context, socket.socketpair())
            info, block = theirs.fileno(), stack.enter_context(theirs.dup()).fileno()
            words, fds = ["--info-fd", str(info), "--block-fd", str(block)], [info, block]
            if self._proxy:
                words += [
                    w for each in self._proxy.variables().items() for w in ("--setenv", *each)
                ]
                if (lines := self._proxy.host_lines()) and _HOSTS_FILE.exists():
                    stack.callback(os.close, file := kernel.memory_file())
                    os.pwrite(file, lines.encode() + _HOSTS_FILE.read_bytes(), 0)
                    words += ["--ro-bind-data", str(file), str(real(_HOSTS_FILE))]
                    fds.append(file)
            else:
                stack.enter_context(on_host_network(self._tool_env))
            stack.push_async_callback(
                self._finish, asyncio.create_task(self._set_up_and_poll(mine))
            )
            finished = await run_program(
                [*argv[:end], *words, *argv[end:]], pass_fds=fds, **options
            )
        if self._failure and finished.exit_code and not finished.output:
            raise ToolError(f"Nothing ran, because the limits could not be set: {self._failure}")
        return replace(finished, exceeded=self._watchdog.exceeded if self._watchdog else "")

    async def published(self) -> dict[int, int]:
        """Maps each port on which the command listens now to its port on the host's loopback."""
        if (servers := self._servers) is None:
            return {}
        with suppress(OSError):
            await servers.refresh()
        return dict(servers.published)

    async def _set_up_and_poll(self, bubblewrap: socket.socket) -> None:
        loop, info = asyncio.get_running_loop(), b""
        bubblewrap.setblocking(False)
        while b"}" not in info:
            info += await loop.sock_recv(bubblewrap, 4096)
        pid = json.loads(info)["child-pid"]
        await _uninterrupted(asyncio.to_thread(self._start_watchdog, pid))
        try:
            if self._proxy and self._watchdog:
                await self._start_network(self._proxy, Namespace.of(pid))
        except OSError as error:
            self.traffic.add_problem(f"The sandbox's network could not be set up: {error}.")
        await loop.sock_sendall(bubblewrap, b"!")
        while self._servers:
            await asyncio.sleep(_SLOW_TICK if self._is_background else _TICK)
            await self.published()

    def _start_watchdog(self, pid: int) -> None:
        try:
            self._watchdog = Watchdog(self._tool_env, pid)
        except (OSError, PerdureError) as error:
            self._failure = str(error)
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    async def _start_network(self, proxy: SandboxProxy, namespace: Namespace) -> None:
        await proxy.start(namespace, self._listeners)
        self._servers = Servers(
            self._tool_env,
            namespace,
            self._listeners,
            proxy.ports,
            is_background=self._is_background,
        )
        await self._servers.refresh()

    async def _finish(self, polling: asyncio.Task[None]) -> None:
        polling.cancel()
        await asyncio.gather(polling, return_exceptions=True)
        if servers := self._servers:
            self._servers = None
            await servers.close()
        await self._listeners.close()
        if self._watchdog:
            await asyncio.to_thread(self._watchdog.finish)


async def _uninterrupted(work: Awaitable[None]) -> None:
    """Finishes `work` even if cancelled, so that whatever it starts can be cleaned up."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    finally:
        await asyncio.wait([task])
