"""The list of conversations, one conversation, and the forms on them."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from perdure.client.sessions import web_user
from perdure.core.errors import NotFound, PerdureError, UsageError
from perdure.core.ids import random_id
from perdure.gateway.chat import files
from perdure.gateway.web import inbox, paging
from perdure.gateway.web.access import PageRoute, SignedIn, Visitor
from perdure.gateway.web.chat import log, sending
from perdure.gateway.web.chat.state import state_of
from perdure.gateway.web.rendering import go_to, page
from perdure.gateway.web.text import readable

router = APIRouter(route_class=PageRoute)


@router.get("/chat")
async def conversations(request: Request, visitor: SignedIn) -> Response:
    return await _show(request, visitor, None)


@router.get("/chat/{session}")
async def conversation(request: Request, visitor: SignedIn, session: str) -> Response:
    return await _show(request, visitor, session)


@router.post("/chat")
async def send_first(request: Request, visitor: SignedIn) -> Response:
    return await _send(request, visitor, None)


@router.post("/chat/{session}")
async def send(request: Request, visitor: SignedIn, session: str) -> Response:
    return await _send(request, visitor, session)


@router.post("/chat/{session}/approvals/{approval}")
async def answer(request: Request, visitor: SignedIn, session: str, approval: str) -> Response:
    await web_user.resume(visitor.client, session)
    _, did = await inbox.give_answer(visitor, approval)
    return _back(request, session, did)


@router.post("/chat/{session}/effects/{effect}")
async def resolve(request: Request, visitor: SignedIn, session: str, effect: str) -> Response:
    await web_user.resume(visitor.client, session)
    _, did = await inbox.give_ruling(visitor, effect)
    return _back(request, session, did)


def number_in(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) <= 9 else None


def _back(request: Request, session: str, did: str) -> Response:
    """To the conversation's end, or to its top if the inbox would have said more than "done"."""
    if did in ("approve", "deny", "answer", "happened", "did-not-happen"):
        return go_to(request, f"chat/{session}#end")
    return go_to(request, f"chat/{session}", did=did)


async def _send(request: Request, visitor: Visitor, session: str | None) -> Response:
    """The page's script asks for JSON, and so keeps the chosen files after an error."""
    is_script = request.headers.get("accept") == "application/json"
    try:
        path = await sending.submit(request, visitor, session)
    except PerdureError as error:
        status = 400 if isinstance(error, UsageError) else 503
        if is_script:
            said = " ".join(filter(None, [error.cause, error.fix]))
            return JSONResponse({"error": said}, 404 if isinstance(error, NotFound) else status)
        return await _show(request, visitor, session, error, status)
    return JSONResponse({"path": path}) if is_script else go_to(request, f"{path}#end")


async def _show(
    request: Request,
    visitor: Visitor,
    session: str | None,
    error: PerdureError | None = None,
    status: int = 200,
) -> Response:
    client, query = visitor.client, request.query_params
    commands = state_of(request).commands[client.principal]
    typed = visitor.form if error and "button" not in visitor.form else {}
    composer = {
        "key": typed.get("key") or random_id(),
        "text": typed.get("text", readable(query.get("text", ""))),
        "error": error,
        "limits": files,
    }
    if session is None:
        found = await web_user.listed(client, paging.needed(request, "conversations"))
        return page(
            request,
            "chat/list",
            status,
            conversations=paging.page_of(request, "conversations", found),
            reply=commands.find(query.get("reply", "")),
            obstacle=None if error else await _obstacle(visitor),
            **composer,
        )
    active = await web_user.resume(client, session)
    last = number_in(query.get("until"))
    shown = await log.read(active.client, commands, active.require_session(), last=last)
    busy = active.client.settings.config().chat.busy
    return page(request, "chat/conversation", status, log=shown, busy=busy, **composer)


async def _obstacle(visitor: Visitor) -> UsageError | None:
    """Why a first message would be refused."""
    try:
        active = await web_user.start(visitor.client, "")
        await asyncio.to_thread(active.conversations.usable_model, None)
    except UsageError as error:
        return error
    return None
