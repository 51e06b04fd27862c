"""`open`."""

from html import escape
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import typer

from perdure.cli.caller import settings_of, with_client
from perdure.cli.commands import service as service_commands
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json
from perdure.core.errors import PerdureError

if TYPE_CHECKING:
    from perdure.config.settings import Settings


def open_app(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Start the web app, and sign in to it in a browser."""
    from perdure.cli.sign_in_prompts import has_browser

    settings = settings_of(context)
    url = _served_at(settings)
    link = print_link(context, url, as_json=as_json)
    if as_json:
        return
    if has_browser() and _show_in_browser(settings, link):
        err.print("If your browser does not show it, open the link yourself.")
    elif not settings.config().serve.public_url:
        at = urlsplit(url)
        tunnel = f"ssh -N -L {at.port}:{at.netloc} THIS_MACHINE"
        err.print(plain(f"To open it on another computer, first run there: {tunnel}"))
        err.print("For a phone, put a proxy with TLS in front, and set `serve.public_url`.")


def print_link(context: typer.Context, gateway_url: str, *, as_json: bool) -> str:
    """Makes a sign-in link, and returns its address."""
    from perdure.client.access.sign_ins import LINK_LIFETIME, SignIns

    link = with_client(context, lambda client: SignIns(client).link(gateway_url))
    if as_json:
        print_json(link)
    else:
        out.print(plain(link.url))
        within = f"within {LINK_LIFETIME.total_seconds() / 60:g} minutes"
        err.print(plain(f"It signs one browser in as {link.principal}, {within}."))
    return link.url


def _served_at(settings: "Settings") -> str:
    from perdure import service
    from perdure.service.supervisor import gateway_settings

    if service.starts_by_itself(settings):
        if not any(gateway.url for gateway in service.status(settings).gateways):
            gateway_settings.ask_for_http(settings)
        service_commands.start(settings)
    if url := service.gateway_url(settings):
        return url
    if service.starts_by_itself(settings):
        raise PerdureError("The gateway cannot listen.", "`perdure logs gateway` says why.")
    cause = "No gateway is serving the web app, and PERDURE_AUTOSTART is off."
    raise PerdureError(cause, "Run `perdure serve`, or set `serve.public_url`.")


def _show_in_browser(settings: "Settings", link: str) -> bool:
    """Through a private file, since every user of a machine can read a program's arguments."""
    import webbrowser

    from perdure.core import disk

    file = settings.folder("service") / "open.html"
    html = f'<!doctype html><meta http-equiv="refresh" content="0; url={escape(link)}">'
    disk.write(file, html.encode(), mode=0o600)
    return webbrowser.open(file.as_uri())
