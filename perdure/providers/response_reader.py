"""Feeds a response to a wire format's reader, and refuses a reply that is not known to be whole."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress

import httpx2

from perdure.core.messages import JsonObject, Part, TokenUsage
from perdure.providers.base import ErrorClass, ProviderError, StopReason
from perdure.providers.connections import MAX_REPLY_BYTES
from perdure.providers.failures import broken_reply, page_text, stream_error
from perdure.providers.wire import Delta, ReplyReader

_EVENT_STREAM = "text/event-stream"
_DRAIN_SECONDS = 1


async def read_reply(
    response: httpx2.Response, reader: ReplyReader, on_delta: Callable[[Delta], None]
) -> tuple[list[Part], StopReason, TokenUsage]:
    if reader.is_json_lines:
        await _read_lines(response, reader, on_delta)
        return _result(reader)
    if not response.headers.get("content-type", "").lower().startswith(_EVENT_STREAM):
        await response.aread()
        body = response.text.lstrip("\ufeff \r\n")
        if not body.startswith(("data:", "event:", ":")):
            _read_document(body, reader)
            return _result(reader)
        labelled = {"content-type": _EVENT_STREAM}
        response = httpx2.Response(200, headers=labelled, text=body, request=response.request)
    events = aiter(httpx2.EventSource(response, max_event_size=MAX_REPLY_BYTES))
    try:
        await _read_events(events, reader, on_delta)
    except httpx2.TransportError:
        # All that can be lost after the end is the usage, and the reply is already paid for.
        if not reader.ended:
            raise
    return _result(reader)


async def _read_events(
    events: AsyncIterator[httpx2.ServerSentEvent],
    reader: ReplyReader,
    on_delta: Callable[[Delta], None],
) -> None:
    async for event in events:
        if event.data.strip() == "[DONE]":
            reader.done()
        elif event.data and event.event != "ping":
            with _reporting_bad_format():
                delta = reader.event(_parse(event.data, failed=event.event == "error"))
            on_delta(delta)
        if reader.exhausted:
            break
    # A connection is reused only if its response was read to the last byte.
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in events:
                pass


async def _read_lines(
    response: httpx2.Response, reader: ReplyReader, on_delta: Callable[[Delta], None]
) -> None:
    def read(line: bytes) -> None:
        if line.strip():
            with _reporting_bad_format():
                delta = reader.event(_parse(line.decode(errors="replace")))
            on_delta(delta)

    # Not `aiter_lines`, which also splits at characters that a JSON string may hold.
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            read(line)
    read(rest)


def _read_document(body: str, reader: ReplyReader) -> None:
    if body and not body.startswith("{"):
        raise ProviderError(
            ErrorClass.RETRY,
            f"The answer is not a model's reply, so check the base URL. It says: {page_text(body)}",
        )
    with _reporting_bad_format():
        reader.document(_parse(body))


def _parse(data: str, *, failed: bool = False) -> JsonObject:
    value: JsonObject = json.loads(data)
    if failed or value.get("error") or value.get("type") == "error":
        raise stream_error(value)
    return value


def _result(reader: ReplyReader) -> tuple[list[Part], StopReason, TokenUsage]:
    if not reader.ended:
        raise broken_reply("The reply stopped before its end.")
    with _reporting_bad_format():
        return reader.result()


@contextmanager
def _reporting_bad_format() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        why = page_text(f"{type(error).__name__}: {error}")
        raise broken_reply(f"The reply is not in the expected format ({why}).") from error
