"""Where a sign-in to an outside account ends, if its redirect names this gateway."""

from urllib.parse import urljoin

from fastapi import APIRouter, Request, Response

from perdure.core.errors import NotFound
from perdure.gateway.web import access
from perdure.gateway.web.access import PageError, PageRoute
from perdure.gateway.web.rendering import page

router = APIRouter(route_class=PageRoute)


@router.get("/connected")
@router.get("/connected/{server}")
async def finish_connecting(request: Request) -> Response:
    """Others may have seen the link, so the browser must be signed in to the owner's inbox."""
    try:
        client = (await access.visitor_of(request)).client
    except access.SignedOut:
        cause = "This browser is not signed in to the inbox, so Perdure cannot tell who you are."
        fix = "Copy this page's address, and send `/connect ADDRESS` to Perdure in a chat."
        raise PageError(401, "One more step", cause, fix) from None
    base = client.settings.config().serve.public_url or str(request.base_url)
    path = request.url.path.lstrip("/")
    try:
        connected = await client.connections.finish(
            urljoin(f"{base.rstrip('/')}/", f"{path}?{request.url.query}")
        )
    except NotFound as error:
        raise PageError(404, "No such sign-in", error.cause, error.fix) from None
    return page(request, "connected", name=connected.name)
