"""Carries variables into another process's environment, so that keys never touch the disk."""

import asyncio
import json
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, MutableMapping
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

ANSWER_SECONDS = 5.0

_RECEIPT = b"ok"
_LONGEST_SOCKET_PATH = 100


async def send(path: Path, values: Mapping[str, str | None]) -> None:
    """Returns once the receiver has the values. Raises OSError if nobody takes them."""
    with _short(path) as address:
        reader, writer = await asyncio.open_unix_connection(address)
    with closing(writer):
        writer.write(json.dumps(dict(values)).encode())
        writer.write_eof()
        if await reader.read() != _RECEIPT:
            raise ConnectionResetError


def is_frozen(path: Path) -> bool:
    """Whether a process listens on the socket and does not answer. This blocks.

    A question works at any moment, while a file that the process renews is stale after a sleep.
    """
    try:
        with socket.socket(socket.AF_UNIX) as connection, _short(path) as address:
            connection.settimeout(ANSWER_SECONDS)
            connection.connect(address)
            connection.sendall(b"{}")
            connection.shutdown(socket.SHUT_WR)
            connection.recv(len(_RECEIPT))
    except OSError as error:
        # BlockingIOError means that its queue is full of connections that it has not accepted.
        return isinstance(error, TimeoutError | BlockingIOError)
    return False


@asynccontextmanager
async def receiving(path: Path, *copies: MutableMapping[str, str]) -> AsyncIterator[None]:
    """Receives variables on a socket.

    Only this user can send, as the socket's folder is private.
    """
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with _short(path) as address:
            listener.bind(address)
        receive = partial(_receive, (os.environ, *copies))
        with closing(await asyncio.start_unix_server(receive, sock=listener)):
            yield


async def _receive(
    environs: Iterable[MutableMapping[str, str]],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    # A sender that dies half-way leaves broken JSON, and nothing is changed.
    with closing(writer), suppress(OSError, ValueError):
        for name, value in json.loads(await reader.read()).items():
            for environ in environs:
                if value is None:
                    environ.pop(name, None)
                else:
                    environ[name] = value
        writer.write(_RECEIPT)


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """A name for the socket that fits in a socket address, however deep the home lies."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # TMPDIR can be too long as well
        link = Path(scratch, "to")
        link.symlink_to(path.parent)
        yield str(link / path.name)
