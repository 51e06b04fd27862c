"""The detached process that keeps a home's server, background worker and gateway running.

They run in sessions of their own and write their own logs. So they outlive a supervisor that is
killed, and the next one takes them over from the state file. The command server alone ends with it.
"""

import asyncio
import json
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from perdure.service.supervisor import logs, readiness, variable_socket
from perdure.service.supervisor.child import (
    COMMANDS_GRACE,
    GATEWAY_GRACE,
    SERVER_GRACE,
    WORKER_GRACE,
    ChildMonitor,
)
from perdure.service.supervisor.locks import locked, try_lock
from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import ChildState, ServiceFolder
from perdure.service.temporal import server

log = logging.getLogger(__name__)

_TICK = 0.2
_SECONDS_BETWEEN_PROBES = 10
_LOCK_RELEASE = 3.0
_INTERPRETER_VARIABLES = re.compile(r"HOME|(PYTHON|LD_|OPENSSL_).*")
"""The command server gets no other variable, since each command brings its own."""


class Supervisor:
    def __init__(
        self,
        folder: ServiceFolder,
        temporal: Path | None,
        code: str,
        backends: dict[str, str],
        *,
        serves_commands: bool,
    ) -> None:
        self._folder = folder
        self._temporal = temporal
        state = self._state = folder.read_state()
        state.supervisor, state.stopping = Process.of(os.getpid()), False
        state.code, state.backends = code, backends
        state.server.failed_starts = state.worker.failed_starts = state.gateway.failed_starts = 0
        self._server_answers = 0
        self._server = ChildMonitor(
            state.server,
            folder.log("server"),
            SERVER_GRACE,
            self._server_listens,
            lambda _: self._server_answers,
            self._save,
        )
        self._worker = ChildMonitor(
            state.worker,
            folder.log("worker"),
            WORKER_GRACE,
            folder.is_present,
            lambda process: readiness.renewed_at(folder.worker_ready_file(process)),
            self._save,
        )
        self._gateway = ChildMonitor(
            state.gateway,
            folder.log("gateway"),
            GATEWAY_GRACE,
            folder.has_gateway,
            lambda process: readiness.renewed_at(folder.gateway_ready_file(process)),
            self._save,
        )
        # It ends with this process, so no other needs to find it.
        self._commands = ChildMonitor(
            ChildState(),
            folder.log("commands"),
            COMMANDS_GRACE,
            lambda _: folder.commands_socket.exists(),
            lambda _: readiness.renewed_at(folder.commands_socket),
            lambda: None,
            name="command server",
        )
        self._serves_commands = serves_commands
        self._locked_out_since: float | None = None
        self._save()

    async def run(self, lock: BinaryIO) -> None:
        probing = asyncio.create_task(self._keep_probing())
        while not self._state.stopping:
            if not _still_there(lock):
                # Nothing is left to save, and a worker that drained would write to a new home.
                for child in (self._state.gateway, self._state.worker, self._state.server):
                    if child.process:
                        await child.process.kill()
                return
            try:
                self._tick()
            except OSError as error:  # a full disk must not end the supervision
                log.error("%s", error)
            await asyncio.sleep(_TICK)
        probing.cancel()
        await asyncio.gather(self._commands.end(), self._gateway.end(), self._worker.end())
        await self._server.end()
        log.info("Stopped the service.")

    def stop(self) -> None:
        self._state.stopping = True
        self._save()

    async def _keep_probing(self) -> None:
        while self._temporal:
            await asyncio.sleep(_SECONDS_BETWEEN_PROBES)
            if (ports := self._state.ports) and self._state.server.live():
                self._server_answers += await server.answers(ports, _SECONDS_BETWEEN_PROBES)

    def _tick(self) -> None:
        if self._temporal and self._server.needs_start(server.BUILD):
            self._start_server(self._temporal)
        build = self._state.worker_build()
        if self._worker.needs_start(build):
            _start_module(self._worker, "perdure.worker", build)
        build = self._state.gateway_build(self._folder.wanted_gateway())
        if self._gateway.needs_start(build) and build:
            _start_module(self._gateway, "perdure.gateway.serving", build)
        # After the worker, for which the first command is waiting.
        worker = self._state.worker.process
        may_start = worker is not None and self._folder.is_present(worker)
        if self._serves_commands and self._commands.needs_start("") and may_start:
            self._start_command_server()
        for name in ("commands", "gateway", "worker", "server", "supervisor"):
            logs.rotate(self._folder.log(name))

    def _start_server(self, temporal: Path) -> None:
        # The server inherits this lock, because Temporal would let a second one open its file.
        lock = try_lock(self._folder.lock("server"))
        if lock is None:
            # A server that was killed a moment ago may not have released the lock yet.
            self._locked_out_since = self._locked_out_since or time.monotonic()
            if time.monotonic() - self._locked_out_since > _LOCK_RELEASE:
                self._server.note_failed_start(
                    f"Another `temporal` process has {self._folder.database} open. End it."
                )
            return
        self._locked_out_since = None
        with lock:
            try:
                server.discard_unusable_database(self._folder)
                self._state.ports = server.choose_ports(self._state.ports)
                command = server.command(temporal, self._folder, self._state.ports)
                self._server.start(
                    command, server.BUILD, server.environment(), self._folder.path, [lock.fileno()]
                )
            except OSError as error:
                self._server.note_failed_start(str(error))

    def _start_command_server(self) -> None:
        module = ["-m", "perdure.cli.command_server.main", str(self._folder.home), str(os.getpid())]
        environ = {
            name: value
            for name, value in os.environ.items()
            if _INTERPRETER_VARIABLES.fullmatch(name)
        }
        try:
            self._folder.commands_socket.unlink(missing_ok=True)
            self._commands.start([sys.executable, "-P", "-Xutf8", *module], "", environ, Path("/"))
        except OSError as error:
            self._commands.note_failed_start(str(error))

    def _server_listens(self, process: Process) -> bool:
        return self._state.ports is not None and process.listens_on(self._state.ports.grpc)

    def _save(self) -> None:
        self._folder.write_state(self._state)


def _start_module(monitor: ChildMonitor, module: str, build: str) -> None:
    try:
        monitor.start([sys.executable, "-P", "-u", "-m", module], build, os.environ, Path("/"))
    except OSError as error:
        monitor.note_failed_start(str(error))


def _still_there(lock: BinaryIO) -> bool:
    """Whether the lock file still exists.

    False once the home is deleted, even if it is made again.
    """
    try:
        return os.path.samestat(os.fstat(lock.fileno()), Path(lock.name).stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


def _detach() -> Callable[[], object]:
    """Forks. The parent exits when the child calls the result, or with 1 if the child dies."""
    read_end, write_end = os.pipe()
    if os.fork():
        os.close(write_end)
        os._exit(0 if os.read(read_end, 1) else 1)
    return lambda: os.write(write_end, b"!")


async def _serve(arguments: str, announce: Callable[[], object]) -> None:
    given = json.loads(arguments)
    folder = ServiceFolder(Path(os.environ["PERDURE_HOME"]))
    temporal = Path(given["temporal"]) if given["temporal"] else None
    async with (
        locked(folder.lock("supervisor"), timeout=_LOCK_RELEASE) as lock,
        variable_socket.receiving(folder.supervisor_socket),
    ):
        supervisor = Supervisor(
            folder,
            temporal,
            given["code"],
            given["backends"],
            serves_commands=given["serves_commands"],
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, supervisor.stop)
        log.info("Supervising %s as pid %d.", folder.home, os.getpid())
        announce()
        await supervisor.run(lock)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    asyncio.run(_serve(sys.stdin.read(), _detach()))
