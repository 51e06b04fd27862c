"""Lets one worker at a time change a connection's tokens, on any host.

A token is refreshed five minutes before it ends, or at half of a shorter life, and once more after
a 401. Since servers end an unused sign-in, the service also refreshes ended tokens daily, for each
principal with a job that is not paused. Cancelling or stopping waits until the new token is stored,
and a dead worker's lock lasts ten seconds.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from perdure.connections.records import Records
from perdure.core import audit
from perdure.core.ids import random_id
from perdure.store.database import StoreUnavailable

T = TypeVar("T")

LOCK_SECONDS = 10.0
"""How long a dead holder keeps the lock. A live one renews it."""

_LOCK = "lock"
_POLL_SECONDS = 0.1
_queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
"""Callers in one event loop queue here, so that only the first takes a thread."""


async def exclusively(records: Records, work: Callable[[], Awaitable[T]]) -> T:
    """Does the work under the connection's lock. It should first look whether that is still needed.

    An answer that is dropped may hold the only valid refresh token. So the work has a thread and an
    event loop of its own, which no cancellation stops, and which the process waits for as it ends.
    """
    key = asyncio.get_running_loop(), records.store, records.principal, records.name
    async with _queues.setdefault(key, asyncio.Lock()):
        return await asyncio.to_thread(lambda: asyncio.run(_under_lock(records, work)))


async def _under_lock(records: Records, work: Callable[[], Awaitable[T]]) -> T:
    audit.current.set(None)  # The work serves every run, and not only the one that began it.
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
