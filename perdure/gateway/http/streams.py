"""Server-sent events that last only as long as the token does."""

import json
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, TypeVar

from fastapi.responses import StreamingResponse
from pydantic_core import to_jsonable_python

from perdure.gateway.http.callers import ApiCaller
from perdure.gateway.http.errors import ApiError, api_error_for

T = TypeVar("T")

EVENT_STREAM = "text/event-stream"

_CONFIRM_SECONDS = 1
_KEEP_ALIVE_SECONDS = 10


def frame(data: Any, event: str | None = None, event_id: int | None = None) -> str:
    fields = {"id": event_id, "event": event, "data": json.dumps(to_jsonable_python(data))}
    return "".join(f"{name}: {value}\n" for name, value in fields.items() if value) + "\n"


async def while_allowed(caller: ApiCaller, pieces: AsyncIterator[T]) -> AsyncIterator[T]:
    """Passes on `pieces` while the token is valid. A poll with no news gives an empty piece."""
    confirmed = time.monotonic()
    async for piece in pieces:
        if piece or time.monotonic() - confirmed > _CONFIRM_SECONDS:
            await caller.confirm()
            confirmed = time.monotonic()
        yield piece


def stream(
    caller: ApiCaller,
    frames: AsyncIterator[str],
    ending: Callable[[ApiError], str],
    headers: Mapping[str, str] | None = None,
) -> StreamingResponse:
    """The status has gone out by the time that an error comes, so `ending` makes it a frame."""

    async def body() -> AsyncIterator[str]:
        sent = time.monotonic()
        try:
            async for text in while_allowed(caller, frames):
                if text or time.monotonic() - sent > _KEEP_ALIVE_SECONDS:
                    yield text or ":\n\n"
                    sent = time.monotonic()
        except Exception as error:
            yield ending(api_error_for(error))

    unbuffered = {"X-Accel-Buffering": "no", **(headers or {})}
    return StreamingResponse(body(), headers=unbuffered, media_type=EVENT_STREAM)
