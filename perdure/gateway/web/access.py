"""The checks on every page: sign-in, host and origin. Errors are shown as pages."""

import hmac
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from temporalio.service import RPCError

from perdure.client import Client
from perdure.client.access.sign_ins import SignIns
from perdure.core import hosts
from perdure.core.errors import NotFound, PerdureError, StoredOnly, UsageError
from perdure.gateway.web.rendering import go_to, page

log = logging.getLogger("perdure.gateway")

_USUAL_PORTS = {"http": 80, "https": 443}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "script-src 'self'; connect-src 'self'; manifest-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    # Under `no-referrer`, a browser would send its forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "X-Accel-Buffering": "no",  # or nginx would hold an event stream back
}


class PageError(UsageError):
    def __init__(self, status: int, title: str, cause: str, fix: str | None) -> None:
        super().__init__(cause, fix)
        self.status, self.title = status, title


class SignedOut(Exception):
    pass


@dataclass(frozen=True)
class Visitor:
    client: Client
    cookie: str
    form: dict[str, str]

    @property
    def csrf(self) -> str:
        return hmac.new(self.cookie.encode(), b"csrf", "sha256").hexdigest()

    def action(self, *allowed: str) -> str:
        """Which of its buttons sent the form."""
        if (asked := self.form.get("do", "")) not in allowed:
            raise UsageError("The form does not say what to do.", "Go back, and use its buttons.")
        return asked


_Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class PageRoute(APIRoute):
    def get_route_handler(self) -> _Handler:
        return _guarded(super().get_route_handler())


def _guarded(handle: _Handler) -> _Handler:
    """Checks the Host, adds the headers, and answers any error with a page."""

    async def guarded(request: Request) -> Response:
        try:
            _check_host(request)
            response = await handle(request)
        except SignedOut:
            response = page(request, "signed_out", 401, on_purpose=False)
        except Exception as error:
            refusal = _as_page_error(error, is_known=hasattr(request.state, "visitor"))
            response = page(request, "error", refusal.status, refusal=refusal)
        response.headers.update(_HEADERS)
        return response

    return guarded


@_guarded
async def unknown_page(request: Request) -> Response:
    """For a browser that asks for an address which no route has."""
    if (path := request.scope["path"]).endswith("/"):
        return go_to(request, quote(path.strip("/")))
    await visitor_of(request)
    raise NotFound("There is no such page.")


@_guarded
async def too_large(request: Request) -> Response:
    """For a browser whose form is refused by its stated length, before any route."""
    cause = "The form and its files are over the limit, so nothing was sent."
    raise PageError(413, "That is too large", cause, "Go back, and send fewer or smaller files.")


async def visitor_of(request: Request) -> Visitor:
    cookie = request.cookies.get(cookie_name(request))
    principal = cookie and await sign_ins(request).holder_of(cookie)
    if not (cookie and principal):
        raise SignedOut
    request.state.visitor = visitor = Visitor(_owner(request).acting_as(principal), cookie, {})
    if request.method == "POST":
        visitor.form.update(await form_of(request))
        if not hmac.compare_digest(visitor.form.get("csrf", "").encode(), visitor.csrf.encode()):
            cause = "The form belongs to an earlier sign-in, so nothing was changed."
            raise PageError(403, "This form is out of date", cause, "Load its page again.")
    if not all(value.isprintable() for value in request.path_params.values()):
        raise NotFound("That is no id.")
    return visitor


SignedIn = Annotated[Visitor, Depends(visitor_of)]


def sign_ins(request: Request) -> SignIns:
    return SignIns(_owner(request))


def cookie_name(request: Request) -> str:
    """Browsers keep cookies by host and not by port, so each home needs a name of its own."""
    return f"perdure-{_owner(request).store.uuid[:8]}"


def is_https(request: Request) -> bool:
    """As the browser sees it. A proxy in between speaks plain HTTP to the gateway."""
    public, origin = _public_url(request), request.headers.get("origin")
    return (origin or public or request.url.scheme).startswith("https")


async def form_of(request: Request) -> dict[str, str]:
    """The fields of a form that one of these pages sent. The middleware limits its size."""
    _check_origin(request)
    parts = (await request.form(max_files=100, max_fields=100)).items()
    return {name: text.replace("\r\n", "\n") for name, text in parts if isinstance(text, str)}


def _owner(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


def _public_url(request: Request) -> str:
    return _owner(request).settings.config().serve.public_url or ""


def _host_and_port(url: str) -> tuple[str, int | None] | None:
    try:
        parts = urlsplit(url)
        port = None if parts.port == _USUAL_PORTS.get(parts.scheme) else parts.port
        return (parts.hostname, port) if parts.hostname else None
    except ValueError:
        return None


def _check_host(request: Request) -> None:
    """Prevents DNS rebinding, where a site points its own name at this machine."""
    asked, public = (
        _host_and_port(f"//{request.headers.get('host', '')}"),
        _host_and_port(_public_url(request)),
    )
    reached_at, _ = request.scope.get("server") or (None, None)
    listens_on = _owner(request).settings.config().serve.host.lower()
    known = ("localhost", listens_on, reached_at, public and public[0])
    if not (asked and (asked[0] in known or hosts.is_loopback(asked[0]))):
        cause = "The web app does not go by the name in this address."
        fix = "Use the address that `perdure open` prints, or set `serve.public_url`."
        raise PageError(421, "Wrong address", cause, fix)


def _check_origin(request: Request) -> None:
    """SameSite is not enough: another port of this host counts as the same site."""
    if (origin := request.headers.get("origin")) is None:
        return  # No browser sent it.
    own = (
        _host_and_port(f"http://{request.headers['host']}"),
        _host_and_port(_public_url(request)),
    )
    if not (sender := _host_and_port(origin)) or sender not in own:
        cause = "The form was not sent from a page of this web app, so nothing was changed."
        fix = "Open the web app, and try there. Behind a proxy, set `serve.public_url`."
        raise PageError(403, "That came from another site", cause, fix)


def _as_page_error(error: Exception, *, is_known: bool) -> PageError:
    match error:
        case PageError():
            return error
        case NotFound():
            cause = "There is nothing at this address, or it is someone else's."
            return PageError(404, "Not found", cause, "Check the address, and who is signed in.")
        case UsageError() if is_known:
            return PageError(400, "Nothing was changed", error.cause, error.fix)
        case StoredOnly() if is_known:
            return PageError(503, "The service is down", error.cause, error.fix)
        case PerdureError() if is_known:  # It may name a path or a database's host.
            return PageError(503, "That did not go through", error.cause, error.fix)
        case RPCError():
            cause = "What you asked for may be stored, but the service did not answer."
            return PageError(503, "The service is down", cause, "See `perdure status`.")
        case HTTPException() | ClientDisconnect():
            status = getattr(error, "status_code", 400)
            cause = "The request was too large, or was cut off."
            return PageError(status, "Nothing was changed", cause, "Go back, and try again.")
    log.error("A page of the web app failed.", exc_info=error)
    cause = "This page met an error in Perdure."
    return PageError(500, "Something went wrong", cause, "The gateway's log has the details.")
