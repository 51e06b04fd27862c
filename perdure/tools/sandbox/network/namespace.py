"""Reaches into a running sandbox's network namespace from outside.

Everything here raises OSError.
"""

import asyncio
import os
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from perdure.tools.sandbox.network import socket_helper
from perdure.tools.sandbox.network.streams import Streams

_HELPER_SECONDS = 30
_IP_FREEBIND = 15
_LISTENING = "0A"
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class SocketAddress(NamedTuple):
    address: str
    port: int

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.address else socket.AF_INET


@dataclass(frozen=True)
class Namespace:
    pid: int
    """The id of the sandbox's first process."""
    inode: int

    @classmethod
    def of(cls, pid: int) -> "Namespace":
        return cls(pid, Path(f"/proc/{pid}/ns/net").stat().st_ino)

    def exists(self) -> bool:
        with suppress(OSError):
            return Namespace.of(self.pid) == self
        return False

    def servers(self) -> dict[int, SocketAddress]:
        """Returns the addresses on which something in the namespace listens, by port.

        This does brief blocking I/O.
        """
        return {
            port: SocketAddress(_WILDCARDS.get(address, address), port)
            for address, port in _listening(self.pid)
        }

    async def listen(
        self, endpoints: Sequence[SocketAddress]
    ) -> dict[SocketAddress, socket.socket]:
        """Opens a listening socket in the namespace for each endpoint that is not in use."""
        made = await asyncio.to_thread(self._sockets, [each.family for each in endpoints])
        listeners = {}
        for endpoint, listener in zip(endpoints, made, strict=True):
            try:
                # Bubblewrap may not have brought the loopback device up yet.
                listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind(endpoint)
                listener.listen()
            except OSError:
                listener.close()
            else:
                listeners[endpoint] = listener
        return listeners

    async def connect(self, endpoint: SocketAddress) -> Streams:
        [made] = await asyncio.to_thread(self._sockets, [endpoint.family])
        try:
            made.setblocking(False)
            await asyncio.get_running_loop().sock_connect(made, endpoint)
        except BaseException:
            made.close()
            raise
        return await asyncio.open_connection(sock=made)

    def _sockets(self, families: Sequence[int]) -> list[socket.socket]:
        mine, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with mine:
            with theirs, Path(f"/proc/{self.pid}/ns/net").open("rb") as namespace:
                if os.fstat(namespace.fileno()).st_ino != self.inode:
                    raise ProcessLookupError("The sandbox has ended")
                _helper.send(bytes(families), [namespace.fileno(), theirs.fileno()])
            mine.settimeout(_HELPER_SECONDS)
            answer, fds, _, _ = socket.recv_fds(mine, 1024, len(families))
        made = [socket.socket(fileno=fd) for fd in fds]
        for each in made:
            each.set_inheritable(False)
        if answer != socket_helper.DONE or len(made) < len(families):
            for each in made:
                each.close()
            raise OSError(f"No socket could be made in the sandbox: {answer.decode()}")
        return made


def _listening(pid: int) -> Iterator[SocketAddress]:
    """Yields the listening addresses in that process's namespace, with those of IPv4 last."""
    for table in ("tcp6", "tcp"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for line in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]:
                _, local, _, state, *_ = line.split()
                if state == _LISTENING:
                    yield _endpoint(local)


def _endpoint(text: str) -> SocketAddress:
    address, _, port = text.partition(":")
    words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
    family = socket.AF_INET if len(words) == 1 else socket.AF_INET6
    return SocketAddress(
        socket.inet_ntop(family, struct.pack(f"={len(words)}I", *words)), int(port, 16)
    )


class _Helper:
    """The running `socket_helper`. It ends when this process does, since its input then closes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def send(self, request: bytes, fds: list[int]) -> None:
        with self._lock:
            if self._running and self._running[0].poll() is not None:
                self._running[1].close()
                self._running = None
            self._running = self._running or self._start()
            socket.send_fds(self._running[1], [request], fds)

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        mine, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", socket_helper.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        return process, mine


_helper = _Helper()
