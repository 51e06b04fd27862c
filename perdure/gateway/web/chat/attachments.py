"""What a conversation links to: its images, the files that the agent sent, and a call's diff."""

import base64
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from perdure.client.sessions import web_user
from perdure.client.sessions.changes import SessionChanges
from perdure.client.sessions.pages import ConversationPages
from perdure.core import images
from perdure.core.errors import NotFound, UsageError
from perdure.gateway.web.access import PageError, PageRoute, SignedIn
from perdure.gateway.web.chat.pages import number_in
from perdure.gateway.web.rendering import page

router = APIRouter(route_class=PageRoute)


@router.get("/chat/{session}/images/{step}/{index}")
async def image(visitor: SignedIn, session: str, step: str, index: str) -> Response:
    active = await web_user.resume(visitor.client, session)
    if (at := number_in(step)) is None or (position := number_in(index)) is None:
        raise NotFound("There is no such image.")
    found = await ConversationPages(active.client).image(active.require_session(), at, position)
    return _download(f"image.{found.media_type.partition('/')[2]}", base64.b64decode(found.data))


@router.get("/chat/{session}/files/{effect}")
async def sent_file(visitor: SignedIn, session: str, effect: str) -> Response:
    active = await web_user.resume(visitor.client, session)
    try:
        file = await ConversationPages(active.client).sent_file(active.require_session(), effect)
    except NotFound:
        raise
    except UsageError as error:
        raise PageError(410, "That file is gone", error.cause, error.fix) from None
    return _download(file.name, file.content)


@router.get("/chat/{session}/changes/{effect}")
async def changes(request: Request, visitor: SignedIn, session: str, effect: str) -> Response:
    active = await web_user.resume(visitor.client, session)
    call = await ConversationPages(active.client).effect(active.require_session(), effect)
    found = await SessionChanges(active.client).of_call(call.run_id, call.id)
    return page(request, "chat/changes", session=active.session, changes=found)


def _download(name: str, content: bytes) -> Response:
    """Only a bitmap gets its type, so that nothing can be a page, style or script of this site."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    media_type = images.media_type(content) or "application/octet-stream"
    return Response(content, media_type=media_type, headers={"Content-Disposition": disposition})
