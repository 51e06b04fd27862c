"""Servers that background commands start. Their run's other commands and the owner can reach them.

Each background command leaves a file that names its namespace, so any worker can connect to it.
"""

import asyncio
import errno
import fcntl
import json
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from perdure.config.own_ports import own_ports
from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.ids import random_id
from perdure.relay.callers import PeerKind, identify
from perdure.tools.base import ToolEnvironment
from perdure.tools.sandbox import scratch
from perdure.tools.sandbox.network import streams
from perdure.tools.sandbox.network.namespace import Namespace, SocketAddress
from perdure.tools.sandbox.network.streams import Listeners, Streams

MOST_PORTS = 16
"""The most ports that one command can publish."""

_FOLDER, _ON_HOST = "servers", ".on-host"
_LOOPBACK = "127.0.0.1"
_SERVICE_PORTS = {1234, 1433, 2375, 2376, 3128, 3306, 5432, 5672, 6379, 6443, 7233, 8200, 8233}
_SERVICE_PORTS |= {9200, 9222, 11211, 11434, 27017}
"""The usual ports of databases, model servers and the like, which are never taken on the host.

While such a service is down, its clients would send their passwords to the command.
"""
_LOCAL_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):([0-9]{1,5})\b")

_used_before: set[int] = set()


@dataclass
class _Entry:
    namespace: Namespace
    relayed: set[int]
    """The ports in the namespace on which the worker listens, and not the command."""
    published: dict[int, int] = field(default_factory=dict)
    """For each of the command's ports, the one on the host."""

    def servers(self) -> dict[int, SocketAddress]:
        found = sorted(self.namespace.servers().items())
        return dict([each for each in found if each[0] not in self.relayed][:MOST_PORTS])


class Servers:
    """Connects one running command to its run's other servers, and publishes its own servers."""

    def __init__(
        self,
        tool_env: ToolEnvironment,
        namespace: Namespace,
        listeners: Listeners,
        relayed: Iterable[int],
        *,
        is_background: bool,
    ) -> None:
        self._tool_env, self._listeners, self._is_background = tool_env, listeners, is_background
        self._entry = _Entry(namespace, set(relayed))
        self._folder = scratch.own_folder(tool_env) / _FOLDER
        self._file = self._folder / f"{namespace.pid}.json"
        self._inside: dict[tuple[Namespace, SocketAddress], list[asyncio.Server]] = {}
        self._outside: dict[SocketAddress, asyncio.Server] = {}
        self._lock, self._is_closed = asyncio.Lock(), False
        self._save()

    @property
    def published(self) -> dict[int, int]:
        return self._entry.published

    async def refresh(self) -> None:
        """Updates the relays for servers that have started or stopped. Raises OSError."""
        async with self._lock:
            if self._is_closed:
                return
            if self._inside or any(self._folder.glob("*.json")):
                await self._relay_other_servers(await asyncio.to_thread(self._servers_of_others))
            if self._is_background:
                await self._publish(await asyncio.to_thread(self._entry.servers))

    async def close(self) -> None:
        async with self._lock:
            self._is_closed = True
            self._file.unlink(missing_ok=True)

    def _servers_of_others(self) -> dict[int, tuple[Namespace, SocketAddress]]:
        others = (
            e for e in _entries(self._folder.glob("*.json")) if e.namespace != self._entry.namespace
        )
        found = {port: (e.namespace, at) for e in others for port, at in e.servers().items()}
        if found.keys() - {endpoint.port for _, endpoint in self._inside}:
            # A port that another command has just begun to relay is no server of its own.
            again = {e.namespace: e.relayed for e in _entries(self._folder.glob("*.json"))}
            return {port: at for port, at in found.items() if port not in again.get(at[0], {port})}
        return found

    async def _relay_other_servers(
        self, wanted: dict[int, tuple[Namespace, SocketAddress]]
    ) -> None:
        entry = self._entry
        for gone in self._inside.keys() - wanted.values():
            for server in self._inside.pop(gone):
                server.close()
            entry.relayed.discard(gone[1].port)
            self._save()
        new = {port: at for port, at in wanted.items() if port not in entry.relayed}
        own = await asyncio.to_thread(entry.namespace.servers) if new else {}
        for port in new.keys() - own.keys():
            namespace, endpoint = new[port]
            entry.relayed.add(port)
            self._save()
            here = [*dict.fromkeys([SocketAddress(_LOOPBACK, port), endpoint])]
            forward = partial(_forward, namespace, endpoint)
            self._inside[new[port]] = [
                await self._listeners.serve(listener, forward)
                for listener in (await entry.namespace.listen(here)).values()
            ]

    async def _publish(self, servers: dict[int, SocketAddress]) -> None:
        entry = self._entry
        for gone in self._outside.keys() - servers.values():
            self._outside.pop(gone).close()
            entry.published.pop(gone.port, None)
            self._save()
        for endpoint in servers.values() - self._outside.keys():
            listener = _host_listener(self._tool_env.settings, endpoint.port)
            entry.published[endpoint.port] = listener.getsockname()[1]
            self._save()
            forward = partial(self._forward_for_owner, endpoint)
            self._outside[endpoint] = await self._listeners.serve(listener, forward)

    async def _forward_for_owner(self, endpoint: SocketAddress, client: Streams) -> None:
        if await asyncio.to_thread(
            _may_be_owner, self._tool_env, client[1].get_extra_info("socket")
        ):
            await _forward(self._entry.namespace, endpoint, client)

    def _save(self) -> None:
        if self._is_background:
            entry = self._entry
            where = entry.namespace.pid, entry.namespace.inode
            data = json.dumps([where, sorted(entry.relayed), [*entry.published.items()]])
            with disk.parent_of(self._folder.parent, self._file, create=True, durable=False) as at:
                disk.write_in(at, self._file.name, data.encode(), durable=False)


@contextmanager
def on_host_network(tool_env: ToolEnvironment) -> Iterator[None]:
    """Holds a lock file while a command with `network: true` runs.

    Such a command could connect to another run's server.
    """
    (folder := scratch.own_folder(tool_env) / _FOLDER).mkdir(parents=True, exist_ok=True)
    with (path := folder / f"{random_id()}{_ON_HOST}").open("wb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _may_be_owner(tool_env: ToolEnvironment, connection: socket.socket) -> bool:
    """Whether a connection may be the owner's.

    A browser in Flatpak, or outside WSL, cannot be told from a sandboxed command, so it is accepted
    only while no other run has the host's network.
    """
    caller = identify(connection)
    if caller is PeerKind.UNCONFIRMED:
        return not any(map(_is_locked, _files_of_others(tool_env, _ON_HOST)))
    return caller is PeerKind.OWNER


def _is_locked(file: Path) -> bool:
    try:
        with file.open("rb") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _files_of_others(tool_env: ToolEnvironment, suffix: str) -> Iterator[Path]:
    own = scratch.own_folder(tool_env)
    return (file for file in own.parent.glob(f"*/{_FOLDER}/*{suffix}") if own not in file.parents)


def ports_of_others(tool_env: ToolEnvironment) -> set[int]:
    """Returns the host's ports that lead to servers of other runs and conversations."""
    entries = _entries(_files_of_others(tool_env, ".json"))
    return {port for entry in entries for port in entry.published.values()}


def _entries(files: Iterable[Path]) -> Iterator[_Entry]:
    for file in files:
        with suppress(FileNotFoundError, ValueError):
            where, relayed, published = json.loads(file.read_bytes())
            if (namespace := Namespace(*where)).exists():
                yield _Entry(namespace, set(relayed), dict(published))


async def _forward(namespace: Namespace, endpoint: SocketAddress, client: Streams) -> None:
    await streams.join(client, await namespace.connect(endpoint))


def _host_listener(settings: Settings, port: int) -> socket.socket:
    """Listens on the host, on the same port if that is free and not reserved, or else on any."""
    settings_text = " ".join(
        [
            settings.config().model_dump_json(),
            *settings.dotenv().values(),
            *settings.environ.values(),
        ]
    )
    reserved = {
        *_SERVICE_PORTS,
        *own_ports(settings),
        *map(int, _LOCAL_ADDRESS.findall(settings_text)),
    }
    if port >= 1024 and port not in reserved and not _is_used_over_ipv6(port):
        with suppress(OSError):
            return _listen(port)
    return _listen(0)


def _listen(port: int) -> socket.socket:
    listener = socket.socket()
    try:
        # Only a port that this worker used before may be reused while closed connections linger.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, port in _used_before)
        listener.bind((_LOOPBACK, port))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.listen()
    except OSError:
        listener.close()
        raise
    _used_before.add(listener.getsockname()[1])
    return listener


def _is_used_over_ipv6(port: int) -> bool:
    """Whether the port is in use on `::1`, so that `localhost` could lead to either server."""
    try:
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", port))
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False
