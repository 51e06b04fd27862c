"""Fetches missed messages from a service that does not queue them for an offline bot."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from perdure.channels.base import Undelivered
from perdure.channels.chat.base import BadCredentials, InboundMessage, InboundSink, RateLimited

MOST_CHATS = 50
"""Positions are kept for this many of the most recently active chats."""


@dataclass(frozen=True)
class ChatPosition:
    chat: str
    number: int
    """A message's number, which grows with time across all chats."""
    is_direct: bool


Seen = tuple[ChatPosition, InboundMessage | None]
"""A message's position, and the message itself unless it is to be ignored."""


class CatchUpCursor:
    """The last message received in each chat, stored as the inbound sink's cursor."""

    def __init__(self, sink: InboundSink) -> None:
        self._sink = sink
        self._last = {row[0]: ChatPosition(*row) for row in json.loads(sink.cursor or "[]")}

    async def take(self, position: ChatPosition, incoming: InboundMessage | None) -> None:
        if incoming:
            is_for_bot = incoming.is_direct or incoming.mentions_bot
            if is_for_bot and position.chat not in self._last:
                # The position is saved first, so that a crash below does not lose this message.
                await self._save(
                    ChatPosition(position.chat, position.number - 1, position.is_direct)
                )
            await self._sink.put(incoming)
        if (last := self._last.get(position.chat)) and position.number > last.number:
            await self._save(ChatPosition(position.chat, position.number, last.is_direct))

    async def catch_up(self, after: Callable[[ChatPosition], Awaitable[list[Seen]]]) -> None:
        for last in list(self._last.values()):
            for seen in sorted(await _missed(after, last), key=lambda each: each[0].number):
                await self.take(*seen)

    async def _save(self, position: ChatPosition) -> None:
        positions = (self._last | {position.chat: position}).values()
        newest = sorted(positions, key=lambda each: -each.number)[:MOST_CHATS]
        await self._sink.advance(json.dumps([[m.chat, m.number, m.is_direct] for m in newest]))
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
