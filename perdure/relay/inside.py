"""The first program in the server's network namespace: `inside.py CHANNEL_FD SERVER_COMMAND...`

It becomes the server, and leaves a child that makes sockets for the relay. A socket belongs to the
namespace in which it was made, whoever holds it. Run by its path, with only the standard library.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 1
_INTERFACE = struct.Struct("16sH22x")


def _bring_loopback_up() -> None:
    with socket.socket() as any_socket:
        found = fcntl.ioctl(any_socket, _SIOCGIFFLAGS, _INTERFACE.pack(b"lo", 0))
        if not (flags := _INTERFACE.unpack(found)[1]) & _IFF_UP:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, _INTERFACE.pack(b"lo", flags | _IFF_UP))


def _make_sockets(channel: socket.socket, server: int) -> None:
    """Makes a socket for each byte that the relay sends. Kills the server if the relay exits."""
    with suppress(OSError):
        channel.sendall(struct.pack("i", server))
        while channel.recv(1):
            with socket.socket() as made:
                socket.send_fds(channel, [b"."], [made.fileno()])
    if os.getppid() == server:
        os.kill(server, signal.SIGKILL)


def _main(channel: socket.socket, command: list[str]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _bring_loopback_up()
    server = os.getpid()
    if os.fork() == 0:
        _make_sockets(channel, server)
        return
    channel.close()
    try:
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


if __name__ == "__main__":
    _main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
