"""Keeps an open conversation up to date, with server-sent events that carry rendered HTML.

Each connection starts with the whole page's blocks, so one that was lost has missed nothing.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from temporalio.service import RPCError

from perdure.client.runs.events import DraftEvent
from perdure.client.sessions import web_user
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.conversations import TurnUpdate
from perdure.client.sessions.pages import STEPS_IN_A_PAGE, ConversationPages
from perdure.core.errors import PerdureError
from perdure.core.ids import PrincipalId
from perdure.gateway.http.streams import EVENT_STREAM, frame
from perdure.gateway.web import text
from perdure.gateway.web.access import PageError, PageRoute, SignedIn, Visitor, sign_ins
from perdure.gateway.web.chat import log
from perdure.gateway.web.chat.pages import number_in
from perdure.gateway.web.chat.state import state_of
from perdure.gateway.web.rendering import page

router = APIRouter(route_class=PageRoute)

MOST_STREAMS = 20
"""For one principal."""

_MOST_STEPS = 10 * STEPS_IN_A_PAGE
_PAUSE_SECONDS = 0.08
_CONFIRM_SECONDS = 1
_NEWS_SECONDS = 2
_KEEP_ALIVE_SECONDS = 10


# As deep as the conversation's own path, since the links in the HTML are relative.
@router.api_route("/chat-events/{session}", methods=["GET", "HEAD"])
async def events(request: Request, visitor: SignedIn, session: str) -> Response:
    active, streams = await web_user.resume(visitor.client, session), state_of(request).streams
    if streams[visitor.client.principal] >= MOST_STREAMS:
        cause = f"{MOST_STREAMS} conversations are open already."
        raise PageError(429, "Too many at once", cause, "Close one of them.")
    if request.method == "HEAD":
        return Response()
    follower = _Follower(request, active, number_in(request.query_params.get("first")) or 0)
    frames = _while_allowed(request, visitor, session, follower.frames(), streams)
    return StreamingResponse(frames, media_type=EVENT_STREAM)


async def _while_allowed(
    request: Request,
    visitor: Visitor,
    session: str,
    frames: AsyncGenerator[str],
    streams: Counter[PrincipalId],
) -> AsyncIterator[str]:
    """Ends with the sign-in, the right to the conversation, the service or the gateway."""
    confirmed = sent = time.monotonic()
    streams[visitor.client.principal] += 1
    try:
        with suppress(PerdureError, RPCError):
            async with aclosing(frames):
                async for piece in frames:
                    if request.app.state.stopping.is_set():
                        return
                    if piece or time.monotonic() - confirmed > _CONFIRM_SECONDS:
                        if not await sign_ins(request).holder_of(visitor.cookie):
                            return
                        await web_user.resume(visitor.client, session)
                        confirmed = time.monotonic()
                    if piece or time.monotonic() - sent > _KEEP_ALIVE_SECONDS:
                        yield piece or ":\n\n"
                        sent = time.monotonic()
    finally:
        streams[visitor.client.principal] -= 1


class _Follower:
    def __init__(self, request: Request, active: ActiveSession, first: int) -> None:
        self._request, self._active, self._session = request, active, active.require_session()
        self._pages = ConversationPages(active.client)
        self._commands = state_of(request).commands[active.client.principal]
        self._first = self._last = first
        self._news: list[str] = []
        self._news_read_at = 0.0

    async def frames(self) -> AsyncGenerator[str]:
        """An empty one for each poll that found nothing new."""
        conversations, known = self._active.conversations, None
        serial = await conversations.current_serial(self._session)
        if await self._pages.latest_step(self._session) - self._first > _MOST_STEPS:
            yield frame({}, "reload")
            return
        whole = self._outline(None)
        yield await self._blocks(self._first)
        async for update in conversations.follow(self._session, serial):
            new = update.update.events if update else []
            before, whole = whole, self._outline(update)
            earlier, known = known, _waits_and_output(update)
            if whole != before:  # An undo changes earlier steps too.
                yield await self._blocks(max(self._first, self._last - _MOST_STEPS))
            elif known != earlier or await self._has_news():
                yield await self._blocks(self._last)
            elif update and new:
                is_draft = all(isinstance(event, DraftEvent) for event in new)
                if is_draft and (draft := await self._pages.draft(update.turn)):
                    yield frame({"html": await asyncio.to_thread(text.markdown, draft)}, "draft")
                else:
                    yield await self._blocks(self._last)
            else:
                yield ""
            await asyncio.sleep(_PAUSE_SECONDS)

    def _outline(self, update: TurnUpdate | None) -> object:
        """Changes when a turn ends, and when a command replies."""
        ended = update.turn.id if update and not update.turn.status.is_open else None
        return ended, [each.key for each in self._commands.shown_in(self._session)]

    async def _has_news(self) -> bool:
        if time.monotonic() - self._news_read_at < _NEWS_SECONDS:
            return False
        self._news_read_at = time.monotonic()
        return [item.id for item in await log.news_for(self._active.client)] != self._news

    async def _blocks(self, first: int) -> str:
        shown = await log.read(self._active.client, self._commands, self._session, first=first)
        self._last, self._news = shown.page.last, [item.id for item in shown.news]
        rendered = await asyncio.to_thread(page, self._request, "chat/log", log=shown)
        return frame({"first": shown.page.first, "html": bytes(rendered.body).decode()}, "blocks")


def _waits_and_output(update: TurnUpdate | None) -> object:
    """What the end of the page shows, and no event announces."""
    if update is None:
        return None
    turn, queued = update.turn, [each.id for each in update.queued]
    return turn.id, turn.status, turn.is_queued, queued, [*update.update.pending], update.output
