"""A person's outside accounts: their state, signing in again, and removing one."""

import asyncio

from fastapi import APIRouter, Request, Response

from perdure.client import Client
from perdure.client.access.reconnection import SignInStep, sign_in_again
from perdure.core.errors import NotFound, PerdureError
from perdure.gateway.web import paging
from perdure.gateway.web.access import PageRoute, SignedIn, Visitor, log
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)


class _Attempt:
    """A sign-in that goes on after the request which began it."""

    def __init__(self, client: Client, name: str) -> None:
        self.step: SignInStep | None = None
        self.error: PerdureError | None = None
        self.has_begun = asyncio.Event()
        self.task = asyncio.create_task(self._run(client, name))

    async def _run(self, client: Client, name: str) -> None:
        try:
            await sign_in_again(client, name, self._show)
        except PerdureError as error:
            self.error = error
        except Exception:
            log.exception("A sign-in from the web app failed.")
            cause = "The sign-in met an error in Perdure."
            self.error = PerdureError(cause, "The gateway's log has the details.")
        finally:
            self.step = None
            self.has_begun.set()

    def _show(self, step: SignInStep) -> None:
        self.step = step
        self.has_begun.set()


@router.get("/connections")
async def list_connections(request: Request, visitor: SignedIn) -> Response:
    return await _page(request, visitor)


@router.post("/connections")
async def change_connection(request: Request, visitor: SignedIn) -> Response:
    connections, attempts = visitor.client.connections, _attempts(request, visitor)
    asked = visitor.action("begin", "finish", "cancel", "remove")
    name, did = visitor.form.get("name", ""), None
    try:
        await connections.get(name)
        if asked == "begin":
            if name not in attempts or attempts[name].task.done():
                attempts[name] = _Attempt(visitor.client, name)
            await attempts[name].has_begun.wait()
            return go_to(request, "connections")
        if asked == "finish":
            await connections.finish(visitor.form.get("address", ""), name)
            did = "connected"
        if attempt := attempts.pop(name, None):
            attempt.task.cancel()
        if asked == "remove":
            did = "removed" if (await connections.remove(name)).revoked else "removed-here"
    except PerdureError as error:
        return await _page(request, visitor, 404 if isinstance(error, NotFound) else 400, error)
    return go_to(request, "connections", did=did)


def _attempts(request: Request, visitor: Visitor) -> dict[str, _Attempt]:
    by_principal: dict[str, dict[str, _Attempt]] = request.app.state.connecting
    return by_principal.setdefault(visitor.client.principal, {})


async def _page(
    request: Request, visitor: Visitor, status: int = 200, refusal: PerdureError | None = None
) -> Response:
    attempts = _attempts(request, visitor)
    ended = {name: attempts.pop(name) for name in list(attempts) if attempts[name].task.done()}
    return page(
        request,
        "account/connections",
        status,
        connections=paging.page_of(request, "list", await visitor.client.connections.all()),
        attempts=attempts | ended,
        refusal=refusal,
    )
