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
    """Inside, this process is a ready worker. Shared variables reach it, and `copies` too."""
    folder = ServiceFolder(settings.home)
    folder.create()
    folder.remove_leftovers()
    for worker in folder.marked_workers():
        if not worker.alive():
            folder.mark_absent(worker)
    me = Process.of(os.getpid())
    async with variable_socket.receiving(folder.worker_socket(me), *copies):
        folder.mark_present(me)
        try:
            with _renewing(settings, folder.worker_mark(me), lambda: folder.mark_present(me)):
                yield
        finally:
            folder.mark_absent(me)


@contextmanager
def _renewing(settings: Settings, mark: Path, restore: Callable[[], None]) -> Iterator[None]:
    """From the event loop, so that the mark grows old when the loop is blocked."""
    # Docker and systemd restart a process that has ended, and leave one that hangs.
    ends_itself = not starts_by_itself(settings)

    async def renew() -> None:
        while True:
            if ends_itself:
                faulthandler.dump_traceback_later(LONGEST_SILENCE, exit=True, file=_STDERR)
            await asyncio.sleep(_RENEWAL)
            with suppress(OSError):
                os.utime(mark) if mark.exists() else restore()  # The first works on a full disk.

    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        renewing.cancel()
        if ends_itself:
            faulthandler.cancel_dump_traceback_later()


def renewed_at(mark: Path) -> float:
    try:
        return mark.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def has_lively_worker(settings: Settings) -> bool:
    """In this container. It asks neither Temporal nor the store, which a restart cannot mend."""
    folder = ServiceFolder(settings.home)
    return any(
        worker.alive() and time.time() - renewed_at(folder.worker_mark(worker)) < LONGEST_SILENCE
        for worker in folder.marked_workers()
    )


@contextmanager
def gateway_presence(settings: Settings) -> Iterator[Callable[[str | None], None]]:
    """Gives the way to say that this gateway is ready, and at which URL."""
    folder = ServiceFolder(settings.home)
    folder.create()
    for other in folder.marked_gateways():
        if not other.process.alive():
            folder.unmark_gateway(other.process)
    me = Process.of(os.getpid())
    try:
        yield lambda url: folder.mark_gateway(GatewayState(me, url))
    finally:
        folder.unmark_gateway(me)


def gateway_renewal(settings: Settings) -> AbstractContextManager[None]:
    """Inside, the supervisor can tell that this gateway responds."""
    mark = ServiceFolder(settings.home).gateway_mark(Process.of(os.getpid()))
    return _renewing(settings, mark, restore=lambda: None)
