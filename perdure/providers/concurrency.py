"""Limits the calls that one worker has open to a provider."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class ConcurrencyLimits:
    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()
        self._by_turns: Counter[str] = Counter()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def one(self, provider: str, limit: int, *, is_turn: bool) -> AsyncIterator[None]:
        """Holds one of the provider's call slots.

        One chat turn may go beyond the limit, so that jobs cannot keep a person waiting.
        """
        while self._taken[provider] >= limit and (self._by_turns[provider] or not is_turn):
            await self._freed.wait()
        self._taken[provider] += 1
        self._by_turns[provider] += is_turn
        try:
            yield
        finally:
            self._taken[provider] -= 1
            self._by_turns[provider] -= is_turn
            self._freed.set()
            self._freed.clear()
