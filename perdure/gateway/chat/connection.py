"""One channel: its lease, its connection, and its retries. Nothing here stops another channel."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from perdure.channels.chat.base import ChatAdapter, InboundSink, RateLimited
from perdure.channels.chat.services import ChatService
from perdure.client import Client
from perdure.core.errors import PerdureError
from perdure.gateway.chat import backoff
from perdure.gateway.chat.backoff import log
from perdure.gateway.chat.inbound_queue import InboundQueue
from perdure.service import lease_holders
from perdure.store import listeners, received

STANDBY_POLL_SECONDS = 1.0
"""Seconds between two checks of a lease that another gateway holds."""

_RENEW_EVERY = listeners.LEASE.total_seconds() / 3
_PRUNE_EVERY = 3600
_STABLE_SECONDS = 60
"""A connection that lasted this long resets the backoff."""
_CONNECT_TIMEOUT = 60
_CLOSE_TIMEOUT = 3


class ChannelConnection:
    def __init__(self, client: Client, service: ChatService) -> None:
        self.client, self.service, self.name = client, service, service.name
        self._holder = lease_holders.new_holder()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        try:
            for pause in backoff.pauses():
                try:
                    await self._hold()
                except Exception as error:
                    await self._report(error)
                await asyncio.sleep(min(pause, _RENEW_EVERY))
        finally:
            with suppress(PerdureError):
                await self.client.store.write(listeners.release, self.name, self._holder)

    async def _hold(self) -> None:
        store = self.client.store
        while not await self._claim():
            while not await store.read(listeners.is_free, self.name, lease_holders.is_gone):
                await asyncio.sleep(STANDBY_POLL_SECONDS)
        adapter = await asyncio.to_thread(self.service.open, self.client.settings)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._renew())
                tasks.create_task(self._prune())
                await self._listen(adapter, InboundQueue(self.client, adapter, tasks))
        finally:
            with suppress(Exception):
                await asyncio.wait_for(adapter.close(), _CLOSE_TIMEOUT)

    async def _listen(self, adapter: ChatAdapter, queue: InboundQueue) -> None:
        """Answers go on while it reconnects, since a send that is cut off may be lost."""
        write, pauses = self.client.store.write, backoff.pauses()
        while True:
            began = time.monotonic()
            try:
                bot = await asyncio.wait_for(adapter.whoami(), _CONNECT_TIMEOUT)
                cursor = await write(listeners.begin, self.name, self._holder, bot)
                queue.open()
                connected = partial(self._connected, bot)
                await adapter.listen(InboundSink(queue.put, cursor, self._advance, connected))
                raise PerdureError("The connection was closed.")
            except Exception as error:
                asked_for = error.seconds if isinstance(error, RateLimited) else 0
                await self._report(error)
            if time.monotonic() - began > _STABLE_SECONDS:
                pauses = backoff.pauses()
            await asyncio.sleep(max(next(pauses), asked_for))

    async def _claim(self) -> bool:
        claim = self.client.store.write(
            listeners.claim, self.name, self._holder, lease_holders.is_gone
        )
        claiming = asyncio.create_task(claim)
        try:
            return await asyncio.shield(claiming)
        finally:
            # Its thread could otherwise take the lease after the release, and keep others out.
            await asyncio.wait([claiming])

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            if not await self._claim():
                raise PerdureError("Another gateway has taken over.")

    async def _prune(self) -> None:
        while True:
            await self.client.store.write(received.prune)
            await asyncio.sleep(_PRUNE_EVERY)

    async def _advance(self, cursor: str) -> None:
        await self.client.store.write(listeners.advance, self.name, self._holder, cursor)

    async def _connected(self, bot: str) -> None:
        log.info("%s: listening as %s.", self.name, bot)
        await self.client.store.write(listeners.report, self.name, self._holder, None)

    async def _report(self, error: Exception) -> None:
        problem = backoff.describe_error(error, self.client.settings)
        log.warning("%s: %s", self.name, problem)
        with suppress(PerdureError):
            await self.client.store.write(listeners.report, self.name, self._holder, problem)
