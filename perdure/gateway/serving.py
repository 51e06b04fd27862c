"""The gateway's process: HTTP and the chat channels, side by side."""

import asyncio
import errno
import logging
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from perdure import service
from perdure.client import Client
from perdure.config.settings import Settings
from perdure.core import utf8_mode
from perdure.core.errors import PerdureError, UsageError
from perdure.gateway.chat import gateway as chat
from perdure.service.supervisor.state import ServiceFolder
from perdure.telemetry import export, logs

log = logging.getLogger("perdure.gateway")

USUAL_PORT = 8420
_DRAIN_SECONDS = 3


def listen(settings: Settings, host: str | None = None, port: int | None = None) -> socket.socket:
    """Unless a port is stated it is the usual one, or any if another home has that."""
    config = settings.config().serve
    host, port = host or config.host, config.port if port is None else port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if port is None:
            with suppress(OSError):
                return socket.create_server((host, USUAL_PORT), family=family)
        return socket.create_server((host, port or 0), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            fix = "See `perdure status` for a gateway that runs already, or choose another port."
            raise UsageError(f"Port {port} of {host} is in use.", fix) from None
        why = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        fix = "Name an address of this machine, and a port above 1023."
        raise UsageError(f"Cannot listen on {host[:80]}: {why}.", fix) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(settings: Settings, listener: socket.socket | None = None) -> None:
    """Until SIGTERM or SIGINT. With no listener, HTTP needs `serve.port` or `perdure open`."""
    logs.set_up(settings)
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    client = Client.in_service(settings)
    store = await asyncio.to_thread(lambda: client.store)
    with (
        export.running(settings, store),
        service.gateway_presence(settings) as announce,
        service.gateway_renewal(settings),
    ):
        async with asyncio.TaskGroup() as parts:
            channels = parts.create_task(chat.run(client))
            if listener := listener or await _configured_listener(settings, announce, stopping):
                announce(url_of(listener))
                await _answer_http(client, listener, stopping)
            else:
                announce(None)
                await stopping.wait()
            channels.cancel()
    log.info("The gateway has stopped.")


async def _configured_listener(
    settings: Settings, announce: Callable[[None], None], stopping: asyncio.Event
) -> socket.socket | None:
    """Waits for a port that is taken, so that the chat channels are served meanwhile."""
    logged = None
    while settings.config().serve.port and not stopping.is_set():
        try:
            return listen(settings)
        except UsageError as error:
            if logged != error.cause:
                log.error("%s The gateway keeps trying.", logged := error.cause)
                announce(None)
        await asyncio.sleep(1)
    is_asked = ServiceFolder(settings.home).http_request.exists() and not stopping.is_set()
    return listen(settings, "127.0.0.1") if is_asked else None


async def _answer_http(client: Client, listener: socket.socket, stopping: asyncio.Event) -> None:
    import uvicorn

    from perdure.gateway.http.app import create_app

    class Server(uvicorn.Server):
        @contextmanager
        def capture_signals(self) -> Iterator[None]:
            yield

        async def on_tick(self, counter: int) -> bool:
            return await super().on_tick(counter) or stopping.is_set()

    app = create_app(client)
    app.state.stopping = stopping
    # No access log, since the path of a sign-in link is a credential.
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    await Server(config).serve([listener])


if __name__ == "__main__":
    utf8_mode.enter()
    try:
        asyncio.run(serve(Settings()))
    except PerdureError as error:
        sys.exit(str(error))
