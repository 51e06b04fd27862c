"""Signing in with a one-time link, and out again."""

import re
import secrets

from fastapi import APIRouter, Request, Response

from perdure.client.access.sign_ins import BROWSER_LIFETIME, LINK_LIFETIME
from perdure.gateway.web import access
from perdure.gateway.web.access import PageError, PageRoute, SignedIn
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)

_ATTEMPT_BYTES = 16


@router.get("/sign-in")
async def how_to_sign_in(request: Request) -> Response:
    return page(request, "signed_out", on_purpose="out" in request.query_params)


@router.post("/sign-in")
async def take_pasted_link(request: Request) -> Response:
    """An app on a home screen has no address bar, and on iOS a link opens outside it."""
    pasted = (await access.form_of(request)).get("link", "")
    if found := re.search(r"/sign-in/([\w-]{1,100})", pasted, re.ASCII):
        return go_to(request, f"sign-in/{found[1]}")
    refused = "That is no sign-in link. Copy all of it: it has /sign-in/ in the middle."
    return page(request, "signed_out", 400, on_purpose=False, refused=refused)


@router.get("/sign-in/{link}")
async def confirm_sign_in(request: Request, link: str) -> Response:
    """Only the button uses the link up, because chat services fetch links to preview them."""
    if (principal := await access.sign_ins(request).invited_by(link)) is None:
        raise _link_expired()
    attempt = secrets.token_hex(_ATTEMPT_BYTES)
    return page(request, "sign_in", name=principal, attempt=attempt, days=BROWSER_LIFETIME.days)


@router.post("/sign-in/{link}")
async def sign_in(request: Request, link: str) -> Response:
    attempt = (await access.form_of(request)).get("attempt", "")
    sign_ins, name = access.sign_ins(request), access.cookie_name(request)
    if len(attempt) < 2 * _ATTEMPT_BYTES or not (cookie := await sign_ins.redeem(link, attempt)):
        raise _link_expired()
    if (earlier := request.cookies.get(name)) and earlier != cookie:
        await sign_ins.end(earlier)
    response = go_to(request, "inbox")
    response.set_cookie(
        name,
        cookie,
        max_age=int(BROWSER_LIFETIME.total_seconds()),
        httponly=True,
        samesite="lax",
        secure=access.is_https(request),
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request, visitor: SignedIn) -> Response:
    await access.sign_ins(request).end(visitor.cookie)
    response = go_to(request, "sign-in?out")
    response.delete_cookie(access.cookie_name(request))
    return response


def _link_expired() -> PageError:
    minutes = LINK_LIFETIME.total_seconds() / 60
    return PageError(
        410,
        "This link no longer works",
        f"A link signs in one browser, within {minutes:g} minutes of being made.",
        "Ask for a new one, or make it with `perdure open`.",
    )
