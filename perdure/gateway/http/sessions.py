"""Conversations. A turn is a run, and is followed as one."""

import asyncio
from dataclasses import dataclass

from fastapi import Response
from pydantic import Field

from perdure.client.runs.idempotency import KeyReused
from perdure.client.sessions.conversations import MOST_IMAGES
from perdure.client.sessions.turn_views import TurnView
from perdure.client.sessions.views import SessionDetail, SessionView
from perdure.core.ids import SessionId
from perdure.gateway.http.callers import ChatCaller
from perdure.gateway.http.paging import Page
from perdure.gateway.http.routing import Body, Id, Key, api_router, image_from
from perdure.sessions.inbox import BusyMode

router = api_router("sessions")


class NewSession(Body):
    profile: str | None = None


class NewMessage(Body):
    text: str = ""
    images: list[str] = Field(default_factory=list, max_length=MOST_IMAGES)
    """Data URLs."""
    busy: BusyMode = BusyMode.QUEUE
    """What it does to a turn that is under way."""


@dataclass(frozen=True)
class Stopped:
    stopped: int
    """How many turns were ended or dropped."""


@dataclass(frozen=True)
class Deleted:
    deleted: SessionId


@router.get("/sessions")
async def list_sessions(
    caller: ChatCaller, page: Page, profile: str | None = None
) -> list[SessionView]:
    """Those of one profile that have been sent a message, the one that was used last first."""
    found = await caller.under(profile).sessions.newest(page.fetch, page.after)
    return page.of(found, lambda session: (session.updated_at, session.id))


@router.post("/sessions", status_code=201)
async def create_session(
    caller: ChatCaller, response: Response, body: NewSession | None = None
) -> SessionView:
    client = caller.under(body.profile if body else None)
    session_id = await client.conversations.create(await client.threads.workspace())
    response.headers["Location"] = f"/v1/sessions/{session_id}"
    return await client.sessions.get(session_id)


@router.get("/sessions/{session}")
async def show_session(caller: ChatCaller, session: Id) -> SessionDetail:
    client, session_id = await caller.session(session)
    return await client.sessions.record(session_id)


@router.post("/sessions/{session}/messages", status_code=202)
async def send_message(
    caller: ChatCaller, session: Id, body: NewMessage, response: Response, key: Key = None
) -> TurnView:
    """Answers at once. The turn's id is that of a run."""
    client, session_id = await caller.session(session)
    images = await asyncio.to_thread(lambda: [image_from(url) for url in body.images])
    turn = await client.conversations.send(session_id, body.text, images, busy=body.busy, key=key)
    if key and (turn.message, turn.images) != (
        client.settings.masker().text(body.text),
        len(images),
    ):
        raise KeyReused
    response.headers["Location"] = f"/v1/runs/{turn.id}"
    return turn


@router.post("/sessions/{session}/stop")
async def stop_session(caller: ChatCaller, session: Id) -> Stopped:
    client, session_id = await caller.session(session)
    return Stopped(await client.conversations.stop(session_id))


@router.delete("/sessions/{session}")
async def delete_session(caller: ChatCaller, session: Id) -> Deleted:
    """Deletes permanently. Temporal can take a minute to delete a recent turn."""
    client, session_id = await caller.session(session)
    return Deleted(await client.sessions.delete(session_id))
