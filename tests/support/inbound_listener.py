"""Keeps an adapter listening, and holds what it hears."""

import asyncio

from perdure.channels.chat.base import InboundSink
from tests.support.waiting import eventually


class StoreIsDown(Exception):
    pass


class Ear:
    def __init__(self, adapter, cursor=None):
        self.adapter = adapter
        self.cursor = cursor
        self.heard = []
        """Each message once, as the store would have it."""
        self.is_broken = False
        """Set it, and nothing can be stored."""
        self.refused = []
        self.mailbox = InboundSink(self._put, cursor, self._advance, self._connected)
        self._is_connected = False
        self._taken = set()

    async def __aenter__(self):
        self.task = asyncio.create_task(self.adapter.listen(self.mailbox))
        await self._until(lambda: self._is_connected)
        return self

    async def __aexit__(self, *error):
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)

    async def next(self, wanted=lambda heard: not heard.is_automatic):
        """The first such message that this has not returned yet."""
        found = await self._until(
            lambda: [each for each in self.heard if each.id not in self._taken and wanted(each)]
        )
        self._taken.add(found[0].id)
        return found[0]

    async def _until(self, condition):
        def check():
            if not (found := condition()) and self.task.done():
                raise AssertionError("It stopped listening.") from self.task.exception()
            return found

        return await eventually(check, 30)

    async def _put(self, incoming):
        if self.is_broken:
            self.refused.append(incoming)
            raise StoreIsDown
        if incoming.id not in {each.id for each in self.heard}:
            self.heard.append(incoming)

    async def _advance(self, cursor):
        self.cursor = cursor

    async def _connected(self):
        self._is_connected = True
