"""Accepts connections, and joins each to another."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Handler = Callable[[Streams], Awaitable[None]]

CHUNK = 2**16
MOST_CONNECTIONS = 200
"""The most connections at once for one command. Each takes two of the worker's file descriptors."""


class Listeners:
    """The listening sockets of one command, with their connections."""

    def __init__(self) -> None:
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    async def serve(self, listener: socket.socket, handler: Handler) -> asyncio.Server:
        server = await asyncio.start_server(partial(self._accept, handler), sock=listener)
        self._servers = [*(each for each in self._servers if each.is_serving()), server]
        return server

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(
        self, handler: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if len(self._tasks) >= MOST_CONNECTIONS or self._is_closed:
            return writer.close()

        async def handle() -> None:
            with suppress(OSError, EOFError):
                await handler((reader, writer))

        self._tasks.add(task := asyncio.create_task(handle()))
        task.add_done_callback(self._tasks.discard)
        return task.add_done_callback(lambda _: writer.close())


async def join(client: Streams, remote: Streams) -> None:
    """Copies both ways until both have ended, and closes `remote`."""
    with closing(remote[1]):
        await asyncio.gather(copy(client[0], remote[1]), copy(remote[0], client[1]))


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copies one way, and then half-closes, since a response may still come the other way."""
    with suppress(OSError):
        while chunk := await reader.read(CHUNK):
            writer.write(chunk)
            await writer.drain()
        if writer.can_write_eof():
            return writer.write_eof()
    return writer.close()
