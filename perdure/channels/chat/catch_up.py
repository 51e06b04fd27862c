"""Catching up with a service that does not keep messages for a bot that is away."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from perdure.channels.base import Undelivered
from perdure.channels.chat.base import BadCredentials, InboundMessage, InboundSink, RateLimited

MOST_CHATS = 50
"""Those last written in are kept."""


@dataclass(frozen=True)
class ChatPosition:
    chat: str
    number: int
    """Of a message. It grows with time, across chats."""
    is_direct: bool


Seen = tuple[ChatPosition, InboundMessage | None]
"""A message's place, and the message unless it is of no use."""


class CatchUpCursor:
    """The last message taken in each chat, kept as the mailbox's cursor."""

    def __init__(self, mailbox: InboundSink) -> None:
        self._mailbox = mailbox
        self._last = {row[0]: ChatPosition(*row) for row in json.loads(mailbox.cursor or "[]")}

    async def take(self, mark: ChatPosition, incoming: InboundMessage | None) -> None:
        if incoming:
            is_for_bot = incoming.is_direct or incoming.mentions_bot
            if is_for_bot and mark.chat not in self._last:
                # First, so that a crash below does not lose this message.
                await self._keep(ChatPosition(mark.chat, mark.number - 1, mark.is_direct))
            await self._mailbox.put(incoming)
        if (last := self._last.get(mark.chat)) and mark.number > last.number:
            await self._keep(ChatPosition(mark.chat, mark.number, last.is_direct))

    async def catch_up(self, after: Callable[[ChatPosition], Awaitable[list[Seen]]]) -> None:
        for last in list(self._last.values()):
            for seen in sorted(await _missed(after, last), key=lambda each: each[0].number):
                await self.take(*seen)

    async def _keep(self, mark: ChatPosition) -> None:
        marks = (self._last | {mark.chat: mark}).values()
        newest = sorted(marks, key=lambda each: -each.number)[:MOST_CHATS]
        await self._mailbox.advance(json.dumps([[m.chat, m.number, m.is_direct] for m in newest]))
        self._last = {each.chat: each for each in newest}


async def _missed(
    after: Callable[[ChatPosition], Awaitable[list[Seen]]], last: ChatPosition
) -> list[Seen]:
    while True:
        try:
            return await after(last)
        except RateLimited as limit:
            await asyncio.sleep(limit.seconds)
        except Undelivered as error:
            if error.passing or isinstance(error, BadCredentials):
                raise
            return []  # The chat is gone, or closed to the bot.
