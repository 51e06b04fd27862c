"""Connects a chat service, and pairs the person's own account."""

import asyncio
import importlib
from contextlib import suppress

import typer

from perdure.cli.caller import settings_of, with_client
from perdure.cli.commands import channels, install, pairing, service
from perdure.cli.render.output import out, plain
from perdure.cli.setup.questions import ask, choose, show_error
from perdure.client.home import readiness
from perdure.client.home.channels import ChannelSetup, check, listed
from perdure.config.settings import Settings
from perdure.core.errors import NotFound, PerdureError, UsageError
from perdure.core.ids import OWNER


def guide(context: typer.Context) -> None:
    out.print("To talk to the agent from your phone, choose a service. Enter skips this.\n")
    while name := choose("Messenger", _states(context), []):
        try:
            if account := _connect(settings_of(context), name):
                _pair(context, name, account)
            return
        except PerdureError as error:
            show_error(error)
            out.print("\nTry again, or press Enter to skip this.\n")


def _states(context: typer.Context) -> dict[str, str]:
    paired = _paired_channels(context)
    return {
        each.name: ("paired" if each.name in paired else "not paired yet") * each.configured
        for each in listed(settings_of(context))
    }


def _paired_channels(context: typer.Context) -> set[str]:
    if not readiness.has_store(settings_of(context)):
        return set()
    found = with_client(context, lambda client: client.pairings.all())
    return {each.channel for each in found if each.principal == OWNER}


def _connect(settings: Settings, name: str) -> str | None:
    """Returns the bot's account, or None if the channel answers no messages."""
    try:
        draft = ChannelSetup(settings, name)
    except PerdureError:
        if not install.install_missing():
            raise
        importlib.invalidate_caches()
        draft = ChannelSetup(settings, name)
    checked = None
    with suppress(UsageError):  # It is not set up, or only in part.
        [checked] = asyncio.run(check(settings, name))
    if not (checked and checked.ok):
        checked = channels.connect(draft)
    out.print(plain("✓ ", "green") + plain(f"Connected to {name} as {checked.account}."))
    if why := draft.why_only_sends():
        out.print(plain(why))
        return None
    return checked.account


def _pair(context: typer.Context, name: str, account: str) -> None:
    out.print("Starting the service…")
    service.start(Settings())
    if name in _paired_channels(context):
        out.print(plain(f"You are paired already. To add an account, have it write to {account}."))
    else:
        out.print(plain(f"\nSend {account} a direct message now. It answers with a code."))
    while code := ask("Code (Enter to skip)"):
        try:
            # The whole command may be pasted, as the bot's message has it.
            pairing.approve(context, code.strip("`").removeprefix("perdure pairing approve"))
            return
        except NotFound as error:
            out.print(plain(f"{error.cause} Copy it from the bot's answer."))
    out.print("To pair an account later: perdure pairing approve CODE")
