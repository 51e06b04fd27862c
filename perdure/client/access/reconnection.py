"""Signs a connection in again, for a person who is at no terminal."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from perdure.client.access.connections import Connections, SignInRequest
from perdure.client.base import BaseClient
from perdure.connections import redirects, sign_in
from perdure.core.clock import now
from perdure.core.errors import PerdureError

_SECONDS_TO_WAIT = 900


@dataclass(frozen=True)
class SignInStep:
    link: str
    code: str | None = None
    """To enter there, in the device flow."""


async def sign_in_again(client: BaseClient, name: str, show: Callable[[SignInStep], None]) -> None:
    """With the settings of the last sign-in. It returns once the person has done what it shows."""
    await (own := Connections(client)).get(name)
    if row := await own.handle(name).row():
        own = Connections(client.acting_as(client.principal, row.profile))
    request = await own.request(name)
    try:
        async with asyncio.timeout(_SECONDS_TO_WAIT):
            if not await _by_device(own, request, show):
                await _by_link(own, request, show)
    except TimeoutError:
        cause = f"Nobody signed in within {_SECONDS_TO_WAIT // 60} minutes."
        raise PerdureError(cause, "Try again.") from None


async def _by_device(
    own: Connections, request: SignInRequest, show: Callable[[SignInStep], None]
) -> bool:
    """False if there is no such flow, or if the link leads back to the gateway from any device."""
    if "/connected" in request.oauth.redirect_uri:
        return False
    is_shown = False

    def show_code(link: str, code: str) -> None:
        nonlocal is_shown
        is_shown = True
        show(SignInStep(link, code))

    try:
        await own.by_device(request, show_code)
    except PerdureError:
        if is_shown:
            raise
    return is_shown


async def _by_link(
    own: Connections, request: SignInRequest, show: Callable[[SignInStep], None]
) -> None:
    async def finish(final_url: str) -> str:
        connection = await sign_in.finish(own.settings, own.store, final_url)
        return f"{connection.name} is connected. You can close this page."

    began, link = now(), await own.begin(request)
    origin = redirects.local_origin(link)
    if listener := redirects.Listener(origin, finish) if origin else None:
        await listener.start()
    try:
        show(SignInStep(link))
        await own.signed_in_since(request.connection.name, began)
    finally:
        if listener:
            await listener.close()
