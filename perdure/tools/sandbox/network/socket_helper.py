"""A program that makes sockets in other network namespaces. A worker starts it once.

An ordinary user must join the sandbox's user namespace for that, which a process with threads
cannot do. Each request on its input has the sockets' families, a namespace and a reply socket.
"""

import ctypes
import fcntl
import os
import signal
import socket

MOST_SOCKETS = 200
DONE = b"done"

_NS_GET_USERNS = 0xB701
_LIBC = ctypes.CDLL(None, use_errno=True)


def _join(namespace: int) -> None:
    if _LIBC.setns(namespace, 0):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))


def _answer(families: bytes, namespace: int, reply: socket.socket) -> None:
    try:
        owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
        if not os.path.sameopenfile(owner, os.open("/proc/self/ns/user", os.O_RDONLY)):
            _join(owner)
        _join(namespace)
        socket.send_fds(reply, [DONE], [socket.socket(family).detach() for family in families])
    except OSError as error:
        reply.send(str(error).encode())


def _serve(requests: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        families, fds, _, _ = socket.recv_fds(requests, MOST_SOCKETS, 2)
        if not families:
            return
        if os.fork() == 0:
            try:
                _answer(families, fds[0], socket.socket(fileno=fds[1]))
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)


if __name__ == "__main__":
    _serve(socket.socket(fileno=0))
