"""Starts supervisors as forks of `supervisor/fork_server.py`, which a process starts once.

An `argv` here is the supervisor's settings as JSON, and then the sandbox's command line.
"""

import asyncio
import errno
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from perdure.tools.sandbox.supervisor import kernel

_START = Path(__file__).parent / "supervisor" / "start.py"
_START_SECONDS = 60
_LONGEST_ARGUMENT = 128 * 1024 - 1
"""Linux's limit, in bytes."""


def check(argv: Sequence[str]) -> str | None:
    """Runs a short command, and returns its last line of errors if it fails. Raises OSError.

    This does blocking I/O.
    """
    with os.fdopen(kernel.memory_file(), "r+b", buffering=0) as output:
        fds = dict.fromkeys(range(3), output.fileno())
        with _request(argv, Path("/"), {}, fds) as status:
            status.settimeout(_START_SECONDS)
            pid = _pid(status.recv(32))
            status.send(b"!")
            try:
                if status.recv(32) == b"0":
                    return None
            except TimeoutError:
                os.kill(pid, signal.SIGKILL)
                raise
        output.seek(0)
        return output.read().decode(errors="replace").strip().rpartition("\n")[2] or "it failed"


async def spawn(
    protocol: Callable[[], asyncio.SubprocessProtocol],
    *argv: str,
    cwd: Path,
    env: Mapping[str, str],
    stdin: int,
    stderr: int,
    pass_fds: Sequence[int],
    **_: object,
) -> tuple[asyncio.SubprocessTransport, asyncio.SubprocessProtocol]:
    """Does what the event loop's `subprocess_exec` does, with a new session and piped output."""
    loop = asyncio.get_running_loop()
    with ExitStack() as theirs, ExitStack() as mine:
        fds, outputs, writer = {fd: fd for fd in pass_fds}, {}, None
        for number in (1, 2) if stderr == subprocess.PIPE else (1,):
            outputs[number], fds[number] = os.pipe()
            mine.callback(os.close, outputs[number])
            theirs.callback(os.close, fds[number])
        fds.setdefault(2, fds[1])
        if stdin == subprocess.PIPE:
            fds[0], end = os.pipe()
            theirs.callback(os.close, fds[0])
            pipe = os.fdopen(end, "wb", buffering=0)
            writer = (await loop.connect_write_pipe(asyncio.Protocol, pipe))[0]
            mine.callback(lambda: None if writer.is_closing() else writer.abort())
        else:
            fds[0] = os.open(os.devnull, os.O_RDWR)
            theirs.callback(os.close, fds[0])
        status = mine.enter_context(_request(argv, cwd, env, fds))
        status.setblocking(False)
        try:
            async with asyncio.timeout(_START_SECONDS):
                pid = _pid(await loop.sock_recv(status, 32))
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, "its supervisor did not start in time") from None
        status.send(b"!")  # Nothing is awaited from here on, so the caller learns of the process.
        listener = protocol()
        return _Transport(listener, pid, status, writer, outputs, mine.pop_all()), listener


class _Transport(asyncio.SubprocessTransport):
    """A running supervisor. It has ended when both it and the server have closed `status`."""

    def __init__(
        self,
        listener: asyncio.SubprocessProtocol,
        pid: int,
        status: socket.socket,
        stdin: asyncio.WriteTransport | None,
        outputs: Mapping[int, int],
        resources: ExitStack,
    ) -> None:
        super().__init__()
        self._listener, self._pid, self._stdin, self._resources = listener, pid, stdin, resources
        self._loop, self._status = asyncio.get_running_loop(), status.fileno()
        self._open = {self._status: 0} | {fd: number for number, fd in outputs.items()}
        self._exit_code: int | None = None
        for fd in self._open:
            os.set_blocking(fd, False)
            self._loop.add_reader(fd, self._read, fd)

    def get_pid(self) -> int:
        return self._pid

    def get_returncode(self) -> int | None:
        return self._exit_code

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport | None:
        return self._stdin if fd == 0 else None

    def close(self) -> None:
        if self._status in self._open and self._exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        while self._open:
            self._loop.remove_reader(self._open.popitem()[0])
        self._resources.close()

    def _read(self, fd: int) -> None:
        try:
            data = os.read(fd, 256 * 1024)
        except BlockingIOError:
            return
        except ConnectionResetError:
            data = b""
        if data and fd == self._status:
            self._exit_code = int(data)
        elif data:
            self._listener.pipe_data_received(self._open[fd], data)
        else:
            self._loop.remove_reader(fd)
            del self._open[fd]
            if fd == self._status:
                self._listener.process_exited()
            if not self._open:
                self._listener.connection_lost(None)


def _pid(message: bytes) -> int:
    if not message:
        raise OSError(errno.ECHILD, "its supervisor did not start")
    return int(message)


def _request(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], fds: Mapping[int, int]
) -> socket.socket:
    """Asks for a fork that has `fds` under their keys' numbers, and returns its status socket."""
    for word in map(os.fsencode, (*argv[1:], *map("=".join, env.items()))):
        if b"\0" in word:
            raise ValueError("embedded null byte")
        if len(word) > _LONGEST_ARGUMENT:
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
    request = {"argv": argv, "env": dict(env), "fds": list(fds)}
    with ExitStack() as theirs, ExitStack() as mine:
        theirs.callback(os.close, folder := os.open(cwd, os.O_PATH | os.O_DIRECTORY))
        file = theirs.enter_context(os.fdopen(kernel.memory_file(), "wb"))
        file.write(json.dumps(request).encode())
        file.flush()
        status, other_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        mine.enter_context(status)
        theirs.enter_context(other_end)
        _server.send([other_end.fileno(), file.fileno(), folder, *fds.values()])
        mine.pop_all()
    return status


class _Server:
    """The running fork server. It is started again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def send(self, fds: list[int]) -> None:
        with self._lock:
            if self._running:
                process, requests = self._running
                with suppress(ConnectionError):
                    socket.send_fds(requests, [b"!"], fds)
                    return
                self._running = None
                requests.close()
                process.wait()
            self._running = self._start()
            socket.send_fds(self._running[1], [b"!"], fds)

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        mine, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        mine.setblocking(False)
        with theirs:
            process = subprocess.Popen(
                # Python runs isolated, so that it imports nothing from a workspace.
                [sys.executable, "-I", "-Xutf8", _START],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )
        return process, mine


_server = _Server()
