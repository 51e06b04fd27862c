"""How a worker or a gateway tells commands that it is ready, and shows that it responds."""

from __future__ import annotations

import asyncio
import faulthandler
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, MutableMapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.service.lifecycle import starts_by_itself
from perdure.service.supervisor import variable_socket
from perdure.service.supervisor.child import LONGEST_SILENCE
from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import GatewayState, ServiceFolder

if TYPE_CHECKING:
    from perdure.config.settings import Settings

_RENEWAL = 10
_STDERR = 2


@asynccontextmanager
async def worker_presence(
    settings: Settings, *copies: MutableMapping[str, str]
) -> AsyncIterator[None]:
    """Registers this process as a ready worker for the duration of the block.

    Variables that a command shares are set in its environment, and in each of `copies`.
    """
    folder = ServiceFolder(settings.home)
    folder.create()
    folder.remove_leftovers()
    for worker in folder.registered_workers():
        if not worker.alive():
            folder.mark_absent(worker)
    me = Process.of(os.getpid())
    async with variable_socket.receiving(folder.worker_socket(me), *copies):
        folder.mark_present(me)
        try:
            with _renewing(settings, folder.worker_ready_file(me), lambda: folder.mark_present(me)):
                yield
        finally:
            folder.mark_absent(me)


@contextmanager
def _renewing(settings: Settings, ready_file: Path, restore: Callable[[], None]) -> Iterator[None]:
    """Touches a readiness file from the event loop, so it goes stale if the loop is blocked."""
    # Docker and systemd restart a process that has ended, and leave one that hangs.
    ends_itself = not starts_by_itself(settings)

    async def renew() -> None:
        while True:
            if ends_itself:
                faulthandler.dump_traceback_later(LONGEST_SILENCE, exit=True, file=_STDERR)
            await asyncio.sleep(_RENEWAL)
            with suppress(OSError):
                os.utime(
                    ready_file
                ) if ready_file.exists() else restore()  # `utime` works even on a full disk.

    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        renewing.cancel()
        if ends_itself:
            faulthandler.cancel_dump_traceback_later()


def renewed_at(ready_file: Path) -> float:
    try:
        return ready_file.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def has_responsive_worker(settings: Settings) -> bool:
    """Whether a worker in this container responds.

    It checks neither Temporal nor the store, since restarting the worker would not fix them.
    """
    folder = ServiceFolder(settings.home)
    return any(
        worker.alive()
        and time.time() - renewed_at(folder.worker_ready_file(worker)) < LONGEST_SILENCE
        for worker in folder.registered_workers()
    )


@contextmanager
def gateway_presence(settings: Settings) -> Iterator[Callable[[str | None], None]]:
    """Yields a function that registers this gateway as ready, at a URL."""
    folder = ServiceFolder(settings.home)
    folder.create()
    for other in folder.registered_gateways():
        if not other.process.alive():
            folder.unregister_gateway(other.process)
    me = Process.of(os.getpid())
    try:
        yield lambda url: folder.register_gateway(GatewayState(me, url))
    finally:
        folder.unregister_gateway(me)


def gateway_renewal(settings: Settings) -> AbstractContextManager[None]:
    """Keeps touching the gateway's readiness file, so the supervisor can tell that it responds."""
    ready_file = ServiceFolder(settings.home).gateway_ready_file(Process.of(os.getpid()))
    return _renewing(settings, ready_file, restore=lambda: None)
