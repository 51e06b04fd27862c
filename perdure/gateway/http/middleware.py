"""Checks before every route: the size limit, and for the API the token and its limits.

It is middleware so that it comes before routing and parsing, and so that no route can forget it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.client import Client
from perdure.core.errors import PerdureError
from perdure.gateway.http.callers import ApiCaller, require_active, unauthorized
from perdure.gateway.http.errors import ApiError, api_error_for, log, unavailable
from perdure.gateway.http.rate_limits import RateLimiter, too_many
from perdure.gateway.web.access import too_large, unknown_page

MEGABYTE = 1024 * 1024
FAILURES_PER_MINUTE = 120
MOST_AT_ONCE = 100

_API = re.compile(r"/v1(/|$)|/openapi\.json")
_MEGABYTES = {
    r"/hooks/": 25,
    r"/v1/(chat/completions|responses|sessions/[^/]+/messages)$": 50,
    r"/chat(/[^/]+)?$": 51,  # A message with its files.
    "": 1,
}
_PRIVATE = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Authenticator:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._requests, self._failures = RateLimiter(), RateLimiter()
        self._in_flight: Counter[str] = Counter()

    async def identify(self, request: Request) -> ApiCaller:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            raise unauthorized("This request has no token.")
        try:
            found = await self._client.tokens.identify(secret)
        except PerdureError as error:  # Its message names the database, and the caller is unknown.
            log.warning("%s", error)
            raise unavailable("The store cannot be used.", "Try again later.") from None
        # Only failures are limited by address, since behind a proxy all callers have the same.
        if not (found and found.state == "active"):
            address = request.client.host if request.client else ""
            self._failures.take(address, FAILURES_PER_MINUTE, "requests with a bad token")
        token = require_active(found)
        return ApiCaller(self._client.acting_as(token.principal), token, secret)

    @contextmanager
    def counting(self, caller: ApiCaller) -> Iterator[None]:
        try:
            allowed = self._client.settings.config().serve.requests_per_minute
        except PerdureError as error:
            raise unavailable(error.cause, error.fix) from None
        self._requests.take(key := caller.token.id, allowed, "requests with this token")
        if self._in_flight[key] >= MOST_AT_ONCE:
            raise too_many(f"This token has {MOST_AT_ONCE} requests or streams open.", 1)
        self._in_flight[key] += 1
        try:
            yield
        finally:
            self._in_flight -= Counter([key])

    async def answer_error(self, request: Request, error: Exception) -> Response:
        """A stranger does not learn which paths and methods there are."""
        api_error = api_error_for(error)
        if api_error.status_code in (404, 405) and _is_unrouted(request, api_error.status_code):
            if request.method == "GET" and _wants_page(request):
                return await unknown_page(request)
            try:
                await self.identify(request)
            except ApiError as earlier:
                api_error = earlier
        return api_error.response()


class AccessMiddleware:
    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app, self._authenticator = app, authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, has_begun = Request(scope), False
        is_api = bool(_API.match(scope["path"]))

        async def sending(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                message["headers"] = [*message.get("headers", ()), *(_PRIVATE if is_api else ())]
            await send(message)

        try:
            if not is_api:
                return await self._app(scope, _limited(request, receive), sending)
            request.state.caller = caller = await self._authenticator.identify(request)
            with self._authenticator.counting(caller):
                if "\0" in scope["path"] or re.search(b"%00|\0", scope["query_string"]):
                    raise ApiError(400, "The address holds a NUL.", "Leave it out.")
                await self._app(scope, _limited(request, receive), sending)
        except ClientDisconnect:
            pass
        except Exception as error:
            if has_begun:
                raise
            refusal = api_error_for(error)
            is_page = refusal.status_code == 413 and not is_api and _wants_page(request)
            response = await too_large(request) if is_page else refusal.response()
            await response(scope, receive, sending)


def _limited(request: Request, receive: Receive) -> Receive:
    """Counts what arrives, since a chunked body states no length."""
    most = next(size for path, size in _MEGABYTES.items() if re.match(path, request.scope["path"]))
    api_error = ApiError(413, f"The body is over this route's limit of {most} MB.", "Send less.")
    stated, left = request.headers.get("content-length", ""), most * MEGABYTE
    if stated.isdecimal() and int(stated[:20]) > left:
        raise api_error

    async def receiving() -> Message:
        nonlocal left
        message = await receive()
        if (left := left - len(message.get("body", b""))) < 0:
            raise api_error
        return message

    return receiving


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _is_unrouted(request: Request, status: int) -> bool:
    is_known = hasattr(request.state, "caller")
    return not is_known and (status == 405 or "endpoint" not in request.scope)
