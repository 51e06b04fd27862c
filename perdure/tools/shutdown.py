"""What tools keep open between calls, such as a browser, is closed when the worker stops."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

Closer = Callable[[], Awaitable[None]]

_SECONDS = 5
_closers: list[Closer] = []


def at_shutdown(close: Closer) -> Closer:
    _closers.append(close)
    return close


async def shut_down() -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS):
            await asyncio.gather(*(close() for close in _closers), return_exceptions=True)
