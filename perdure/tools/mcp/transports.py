"""The SDK's two transports, set up so that a server leaves nothing behind and leaks nothing."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
import psutil
from mcp.client.oauth import Challenge
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from perdure.network.transport import Transport
from perdure.tools.mcp.launch import ServerLaunch
from perdure.tools.mcp.oauth import auth_for
from perdure.tools.shell.process_tree import (
    TRACKING_VARIABLE,
    ProcessRecord,
    end_tree,
    reap_orphans,
)

_LARGEST_EVENT = 64 * 1024 * 1024
_KEPT_OF_STDERR = 16_384


class ServerRejected(httpx2.RequestError):
    """An HTTP 401, 403 or 429, sent before the request was handled.

    The SDK would hide the status.
    """

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code}", request=response.request)
        self.status = response.status_code


@asynccontextmanager
async def over_http(launch: ServerLaunch) -> AsyncIterator[Any]:
    async def raise_if_rejected(response: httpx2.Response) -> None:
        if auth and Challenge.from_response(response, auth.server_url):
            return  # The SDK renews the token, and sends the request again.
        if response.request.method == "POST" and response.status_code in (401, 403, 429):
            raise ServerRejected(response)

    auth = auth_for(launch)
    client = await asyncio.to_thread(
        httpx2.AsyncClient,
        transport=Transport(launch.settings),
        headers={name.encode(): value.strip().encode() for name, value in launch.headers.items()},
        auth=auth,
        timeout=httpx2.Timeout(None, connect=10),
        event_hooks={"response": [raise_if_rejected]},
    )
    transport = streamable_http_client(
        launch.url or "",
        http_client=client,
        max_sse_event_size=_LARGEST_EVENT,
        keep_open_on_network_error=True,
    )
    async with client, transport as streams:
        yield streams


class ServerProcess:
    """A server's process, with all that it starts, and the end of its standard error."""

    def __init__(self, launch: ServerLaunch) -> None:
        self._launch = launch
        self._record: ProcessRecord | None = None
        self._pid: int | None = None
        self._stderr = b""

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace")

    @asynccontextmanager
    async def over_stdio(self) -> AsyncIterator[Any]:
        launch, loop = self._launch, asyncio.get_running_loop()
        # The server of a dead worker could still act after a check has found that it did not.
        await asyncio.to_thread(reap_orphans, launch.settings)
        self._record = record = ProcessRecord(launch.settings)
        parameters = StdioServerParameters(
            command=launch.argv[0],
            args=launch.argv[1:],
            env=launch.env | {TRACKING_VARIABLE: record.tracking_id},
            cwd=launch.cwd,
        )
        reader, writer = os.pipe()
        loop.add_reader(reader, self._listen, reader)
        try:
            with os.fdopen(writer, "w") as errors:
                async with stdio_client(parameters, errors) as streams:
                    if pid := await asyncio.to_thread(_find_child, record.tracking_id):
                        self._pid = pid
                        record.note(pid)
                    yield streams
        finally:
            loop.remove_reader(reader)
            os.close(reader)

    def kill(self) -> None:
        """Ends the server and its descendants. This does blocking I/O."""
        if self._record:
            end_tree(self._pid, self._record.tracking_id)

    def clean_up(self) -> None:
        """Kills the server and removes its process record. This does blocking I/O."""
        self.kill()
        if record := self._record:
            self._record = None
            record.close()

    def _listen(self, pipe: int) -> None:
        self._stderr = (self._stderr + os.read(pipe, 65_536))[-_KEPT_OF_STDERR:]


def _find_child(tracking_id: str) -> int | None:
    """Finds the child process by its tracking id, since the SDK does not expose its pid."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.environ().get(TRACKING_VARIABLE) == tracking_id:
                return child.pid
    return None
