"""Lets one worker at a time change a connection's tokens, on any host."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from perdure.connections.records import Records
from perdure.core.ids import random_id
from perdure.store.database import StoreUnavailable

T = TypeVar("T")

LOCK_SECONDS = 10.0
"""How long a dead holder keeps the lock. A live one renews it."""

_LOCK = "lock"
_POLL_SECONDS = 0.1
_running: set[asyncio.Task[Any]] = set()


async def exclusively(records: Records, work: Callable[[], Awaitable[T]]) -> T:
    """Does the work under the connection's lock.

    Cancelling the caller does not stop it, since an answer that is dropped may hold the only valid
    refresh token. `work` should first look whether the last holder has already done it.
    """
    task = asyncio.create_task(_under_lock(records, work))
    _running.add(task)
    task.add_done_callback(_forget)
    return await asyncio.shield(task)


async def finish_all() -> None:
    """Waits for the work that is under way. Call it before the event loop ends."""
    loop = asyncio.get_running_loop()
    await asyncio.gather(*(t for t in _running if t.get_loop() is loop), return_exceptions=True)


async def _under_lock(records: Records, work: Callable[[], Awaitable[T]]) -> T:
    holder = random_id()
    while await records.get(_LOCK) or not await records.compare_and_set(
        _LOCK, None, holder, LOCK_SECONDS
    ):
        await asyncio.sleep(_POLL_SECONDS)
    renewing = asyncio.create_task(_renew(records, holder))
    try:
        return await work()
    finally:
        renewing.cancel()
        with suppress(StoreUnavailable):  # It expires by itself.
            await records.compare_and_set(_LOCK, holder, None)


async def _renew(records: Records, holder: str) -> None:
    while True:
        await asyncio.sleep(LOCK_SECONDS / 5)
        with suppress(StoreUnavailable):
            await records.compare_and_set(_LOCK, holder, holder, LOCK_SECONDS)


def _forget(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled():
        task.exception()  # A cancelled caller has not read it, and asyncio would log that.
