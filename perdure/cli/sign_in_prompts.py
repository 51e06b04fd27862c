"""Leads the person at the terminal through a sign-in to an outside account."""

import asyncio
import os
import sys
import webbrowser
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name

import typer

from perdure.cli import process, terminal_input
from perdure.cli.caller import settings_of
from perdure.cli.render.output import err, plain
from perdure.client import Client
from perdure.client.access.connections import ConnectionView, SignInRequest, of_home
from perdure.connections import redirects
from perdure.connections.connection import kinds
from perdure.connections.errors import NoDeviceFlow
from perdure.connections.kinds import ConnectionKind
from perdure.core.clock import now
from perdure.core.errors import NotFound, PerdureError, UsageError
from perdure.registry.built_in import built_in

_SECONDS_TO_WAIT = 900


async def connect(client: Client, name: str) -> ConnectionView:
    """Signs in with the usual settings, for a command that needs the connection."""
    request = await with_client_details(await client.connections.request(name))
    return await sign_in(client, request, "auto")


async def with_client_details(request: SignInRequest) -> SignInRequest:
    """Shows the kind's note, and asks for a client's id and secret that are needed and missing."""
    kind, oauth = kinds(request.connection.settings)[request.kind], request.oauth
    if kind.note:
        err.print(plain(kind.note))
    needs_id = not oauth.client_id and bool(kind.client_help or kind.flow == ConnectionKind.flow)
    if not (needs_id or (kind.needs_client_secret and not oauth.client_secret)):
        return request
    how = kind.client_help or f"Register an app there, with the redirect {redirects.DEFAULT}."
    if not terminal_input.is_available():
        options = "`--client-id`" + " and `--client-secret-from`" * kind.needs_client_secret
        cause = f"`{request.connection.name}` needs an OAuth client of your own."
        raise UsageError(cause, f"{how} Then give {options}.")
    err.print(plain(how))
    client_id = oauth.client_id or terminal_input.prompt("Client id", err=True).strip()
    secret = oauth.client_secret
    if kind.needs_client_secret and not secret:
        secret = terminal_input.prompt("Client secret", hide_input=True, err=True).strip()
    return replace(request, oauth=replace(oauth, client_id=client_id, client_secret=secret))


async def sign_in(client: Client, request: SignInRequest, flow: str) -> ConnectionView:
    oauth = request.oauth
    if flow == "auto" and oauth.device_url and not (oauth.authorization_url or oauth.issuer):
        flow = "device"
    if flow == "device" or (flow == "auto" and not has_browser()):
        try:
            return await client.connections.by_device(request, _show_code)
        except NoDeviceFlow:
            if flow == "device":
                raise
    return await _by_link(client, request)


def set_up_source(context: typer.Context, name: str) -> bool:
    """Asks for the account of a kind of source, such as `mail`. False if the name is not one."""
    kind, settings = built_in("source kind").get(name), settings_of(context)
    if not (kind and kind.set_up) or name in settings.config().mcp:
        return False
    if any(each.name == name for each in of_home(settings, context.obj.principal)):
        return False
    resolve_name(kind.set_up)(context)
    return True


def after_sign_in(context: typer.Context, connection: ConnectionView) -> None:
    if step := kinds(settings_of(context))[connection.kind].after_sign_in:
        resolve_name(step)(context, connection.name, connection.kind)


def say_how_to_finish(name: str) -> None:
    err.print(f"Sign in there. Then give the address where it ends: perdure connect {name} 'URL'")


async def _by_link(client: Client, request: SignInRequest) -> ConnectionView:
    """Ends when the browser comes back, an address is pasted, or another process finishes it."""
    name, began = request.connection.name, now()
    link = await client.connections.begin(request)
    failure: asyncio.Future[ConnectionView] = asyncio.get_running_loop().create_future()

    async def finish(final_url: str) -> str:
        try:
            await client.connections.finish(final_url)
        except PerdureError as error:
            if not (isinstance(error, NotFound) or failure.done()):
                failure.set_exception(error)
            raise
        return f"{name} is connected. You can close this page."

    origin = redirects.local_origin(link)
    if listener := redirects.Listener(origin, finish) if origin else None:
        await listener.start()
    err.print(f"To connect {name}, open this link and sign in:\n")
    err.print(plain(link))
    err.print("\nOn another device it ends at a page that does not load. Paste that address here.")
    if has_browser() and terminal_input.is_available():
        await asyncio.to_thread(webbrowser.open, link)
    pasting = asyncio.create_task(_take_pasted(client, name))
    waiting = asyncio.create_task(client.connections.signed_in_since(name, began))
    try:
        done, _ = await asyncio.wait(
            [waiting, failure], timeout=_SECONDS_TO_WAIT, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        pasting.cancel()
        waiting.cancel()
        if listener:
            await listener.close()
    if not done:
        fix = f"The link still works. Give its final address to `perdure connect {name} 'URL'`."
        raise PerdureError(f"Nobody signed in within {_SECONDS_TO_WAIT // 60} minutes.", fix)
    return done.pop().result()


async def _take_pasted(client: Client, name: str) -> None:
    with suppress(EOFError, OSError, ValueError):
        while True:
            if typed := await _read_line():
                try:
                    await client.connections.finish(typed, name)
                    return
                except PerdureError as error:
                    err.print(plain(error))


async def _read_line() -> str:
    descriptor = sys.stdin.fileno()
    if sys.stdin.isatty():  # The terminal's own editing takes only 1,024 characters on macOS.
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        session: PromptSession[str] = PromptSession(output=create_output(sys.stderr))
        with process.started.reading_terminal():
            return await session.prompt_async("> ")
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
    if not (typed := os.read(descriptor, 65536)):
        raise EOFError
    return typed.decode(errors="replace").strip()


def _show_code(page: str, code: str) -> None:
    err.print(plain(f"On any device, open {page} and enter the code {code}"))


def has_browser() -> bool:
    is_local_mac = sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
    return is_local_mac or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
