"""Finds out who is at the other end of a connection on loopback."""

# Plain strings, because this looks through thousands of paths.
# ruff: noqa: PTH115, PTH116, PTH208

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path

_TABLE_READS = 3
"""How often to read the kernel's socket table, which can skip a row while connections change."""

_OPEN = ("01", "04", "05")
"""The states of a socket that can still receive: ESTABLISHED, FIN_WAIT1 and FIN_WAIT2."""

_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


class PeerKind(Enum):
    OWNER = "the owner"
    UNCONFIRMED = "a program in a sandbox, or one that cannot be inspected"
    OTHER_USER = "another user"


def identify(connection: socket.socket) -> PeerKind:
    """Finds out who opened the connection.

    A sandboxed command has the owner's uid, so an unsandboxed process must be seen to hold the
    socket. A command can hide that it holds one, but it cannot leave its pid and user namespaces.
    """
    theirs, ours = connection.getpeername(), connection.getsockname()
    if sys.platform != "linux":
        return PeerKind.OWNER if is_owners_by_psutil(theirs, ours) else PeerKind.UNCONFIRMED
    rows = (row for _ in range(_TABLE_READS) for row in _sockets(theirs, ours))
    uid, inode = next(rows, (None, ""))
    if uid == os.geteuid() and _is_held_outside_sandboxes(f"socket:[{inode}]"):
        return PeerKind.OWNER
    # Root forwards ports for WSL.
    return PeerKind.UNCONFIRMED if uid in (os.geteuid(), 0) else PeerKind.OTHER_USER


def is_owners_by_psutil(theirs: tuple[str, int], ours: tuple[str, int]) -> bool:
    """Whether the owner holds the socket, on systems with no /proc and so with no sandbox."""
    import psutil

    for pid in reversed(psutil.pids()):
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).uids().effective != os.geteuid():
                continue
            for each in process.net_connections("tcp"):
                ends = [(e[0].removeprefix("::ffff:"), e[1]) for e in (each.laddr, each.raddr) if e]
                if ends == [theirs, ours]:
                    return True
    return False


def _sockets(local: tuple[str, int], remote: tuple[str, int]) -> Iterator[tuple[int, str]]:
    """The uid and the inode of the socket with these ends. Java and gRPC's C core use IPv6 ones."""
    for table, prefix in (("tcp", b""), ("tcp6", _IPV4_IN_IPV6)):
        ends = f" {_proc_address(prefix, local)} {_proc_address(prefix, remote)} "
        with suppress(FileNotFoundError), Path("/proc/net", table).open() as lines:
            for line in lines:
                if ends in line and (row := line.split())[3] in _OPEN:
                    yield int(row[7]), row[9]


def _proc_address(prefix: bytes, address: tuple[str, int]) -> str:
    words = memoryview(prefix + socket.inet_aton(address[0])).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"


def _is_held_outside_sandboxes(link: str) -> bool:
    ours = _identity("self")
    pids = (name for name in os.listdir("/proc") if name.isdigit())
    for pid in sorted(pids, key=int, reverse=True):  # Most callers have only just started.
        with suppress(OSError):
            if _identity(pid) == ours and link in _open_files(pid):
                return True
    return False


def _identity(pid: str) -> tuple[int, list[str]]:
    """The uid and namespaces of a process.

    A contract's command that runs with root's rights differs only in its UTS namespace.
    """
    namespaces = [os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("user", "pid", "uts")]
    return os.stat(f"/proc/{pid}/").st_uid, namespaces


def _open_files(pid: str) -> Iterator[str]:
    for number in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            yield os.readlink(f"/proc/{pid}/fd/{number}")
