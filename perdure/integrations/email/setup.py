"""`perdure connect mail`: asks for a mail account, and saves it once its server has accepted it."""

import asyncio
import json
import re
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import typer
from pydantic import BaseModel

from perdure.channels.base import Undelivered
from perdure.channels.chat import services
from perdure.channels.chat.base import BadCredentials
from perdure.cli import sign_in_prompts, terminal_input
from perdure.cli.caller import settings_of, with_client
from perdure.cli.commands import install
from perdure.cli.render.output import err, out, plain
from perdure.cli.setup.questions import ask, show_error
from perdure.client import Client
from perdure.client.access.connections import of_home
from perdure.client.home.channels import ChannelSetup
from perdure.config.edit import set_value, unset_value
from perdure.config.settings import Settings
from perdure.core.document import parse_document
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.integrations.email import accounts, providers
from perdure.integrations.email.login import MailAccount
from perdure.integrations.email.providers import MailProvider
from perdure.integrations.email.settings import Mailbox, MailLogin, MailServer
from perdure.integrations.email.tokens import token_for

T = TypeVar("T", bound=BaseModel)

_BY_HAND = "perdure config set mail.NAME '{{address: ADDRESS, imap: {}}}'"


class _LoginRefused(PerdureError):
    """The server was reached, so only the password needs asking for again."""


def set_up(context: typer.Context) -> str | None:
    """Returns the target that sends reports to the account, if the person wants them there."""
    if not terminal_input.is_available():
        fix = f"Run `{_BY_HAND.format('HOST')}`, and set MAIL_NAME_PASSWORD."
        raise UsageError("There is no terminal to ask on.", fix)
    address = _ask_address()
    provider = providers.of_address(address)
    guess = f"imap.{address.split('@')[1]}"
    imap = provider.imap if provider else _server(ask("IMAP server, as host or host:port", guess))
    provider = provider or providers.of_server(_valid(MailServer, imap).host)
    fields: dict[str, Any] = {"address": address, "imap": imap}
    while password := _ask_password(provider):
        try:
            return _add(context, fields, password, provider)
        except _LoginRefused as error:
            if not terminal_input.confirm(f"{error.cause} Type it again?", default=True):
                raise
    if not (provider and provider.connection):
        raise UsageError("No password was given.", "The account was not saved.")
    fields["connection"] = _sign_in(context, provider.connection, address)
    return _add(context, fields, "", provider)


def after_sign_in(context: typer.Context, name: str, kind: str) -> None:
    """Adds the account of a new connection. A token does not say whose address it is for."""
    settings = settings_of(context).for_profile(DEFAULT_PROFILE)
    users = [*accounts.owned_by(settings, context.obj.principal).values()]
    users += filter(None, [services.named("email").stated(settings)])
    if any(each.connection == name for each in users):
        return
    usual = providers.of_connection(kind)
    if not terminal_input.is_available():
        command = _BY_HAND.format(f"{usual.imap}, connection: {name}")
        err.print(plain(f"For jobs to read its mail: {command}"))
        return
    provider = providers.of_address(address := _ask_address())
    provider = provider if provider and provider.connection == kind else usual
    _add(context, {"address": address, "imap": provider.imap, "connection": name}, "", provider)


def _ask_address() -> str:
    try:
        services.named("email").require_library()
    except UsageError:
        if not install.install_missing():
            raise
    while True:
        try:
            return _valid(MailLogin, {"address": ask("Your e-mail address")}).address
        except UsageError as error:
            show_error(error)


def _server(typed: str) -> str | dict[str, Any]:
    """On an unusual port, it finds out which kind of TLS the server has."""
    from perdure.integrations.email.servers import greets_in_plain_text

    server = _valid(MailServer, typed)
    if server.port in (None, 465, 993) or server.security == "starttls":
        return typed
    if not greets_in_plain_text(server.host, server.port or 0):
        return typed
    return {**server.model_dump(), "tls": "none" if server.is_local else "starttls"}


def _ask_password(provider: MailProvider | None) -> str:
    """Empty for a sign-in with OAuth."""
    if provider and provider.password_help is None:
        return ""
    if provider and provider.password_help:
        out.print(plain(provider.password_help))
    if provider and provider.connection:
        return ask("App password (not shown; Enter to sign in with OAuth instead)", unseen=True)
    return terminal_input.prompt("Password (not shown)", hide_input=True).strip()


def _sign_in(context: typer.Context, kind: str, address: str) -> str:
    """Returns the connection's name. A second address gets a connection of its own."""
    settings, principal = settings_of(context), context.obj.principal
    own = accounts.owned_by(settings, principal).values()
    logins = [*own, *filter(None, [services.named("email").stated(settings)])]
    taken = {each.connection for each in logins if each.address.lower() != address.lower()}
    name = _first_free(kind, taken)

    async def sign_in(client: Client) -> None:
        hint = {"login_hint": address}
        request = await client.connections.request(name, kind, parameters=hint)
        await sign_in_prompts.sign_in(
            client, await sign_in_prompts.with_client_details(request), "auto"
        )

    if not any(each.name == name and not each.problem for each in of_home(settings, principal)):
        with_client(context, sign_in)
    return name


def _add(
    context: typer.Context, fields: dict[str, Any], password: str, provider: MailProvider | None
) -> str | None:
    settings, principal = settings_of(context).for_profile(DEFAULT_PROFILE), context.obj.principal
    mailbox = _valid(Mailbox, stated := {**fields, "principal": principal})
    with_client(context, partial(_try, mailbox, password))
    own = accounts.owned_by(settings, principal).items()
    known = (name for name, each in own if each.address.lower() == mailbox.address.lower())
    word = re.sub(r"^[^a-z]+|-", "", mailbox.address.lower().split("@")[1].split(".")[0])[:30]
    name = next(known, None) or _first_free(word or "mail", {*accounts.all_of(settings)})
    old = settings.get(variable := accounts.password_variable(name))
    if not password:
        unset_value(settings, variable)
    else:
        set_value(settings, variable, password)
        channel = services.named("email").stated(settings)
        is_shared = channel and channel.address.lower() == mailbox.address.lower()
        if is_shared and old and settings.get("EMAIL_PASSWORD") == old:
            set_value(settings, "EMAIL_PASSWORD", password)
    set_value(settings, f"mail.{name}", json.dumps(stated))
    out.print(plain(f"Saved {mailbox.address} as `mail.{name}`. Jobs read it with `mail: INBOX`."))
    return _offer_delivery(settings, fields, password, provider) if principal == OWNER else None


async def _try(mailbox: Mailbox, password: str, client: Client) -> None:
    from perdure.integrations.email.servers import ImapFolder

    name = mailbox.connection
    tokens = partial(token_for, client.connections.handle(name)) if name else None
    try:
        async with ImapFolder(MailAccount(mailbox, password, key="", tokens=tokens)):
            return
    except Undelivered as error:
        kind = _LoginRefused if isinstance(error, BadCredentials) else PerdureError
        raise kind(error.message, "The account was not saved.") from None


def _offer_delivery(
    settings: Settings, fields: dict[str, Any], password: str, provider: MailProvider | None
) -> str | None:
    """Adds an e-mail channel that only sends, unless there is a channel already."""
    address, has_channel = fields["address"], services.named("email").stated(settings) is not None
    smtp: str | dict[str, Any] | None = provider.smtp if provider else None
    if not (smtp or has_channel):
        if not (smtp := _ask_smtp(address, _valid(MailServer, fields["imap"]).host)):
            return None
    elif not terminal_input.confirm(f"Send reports to {address} too?", default=True):
        return None
    if not has_channel:
        section = {**fields, "smtp": smtp}
        del section["imap"]
        try:
            draft = ChannelSetup(
                settings, "email", [f"{k}={json.dumps(v)}" for k, v in section.items()]
            )
            if password:
                draft.set_secret("EMAIL_PASSWORD", password)
            asyncio.run(draft.save())
        except PerdureError as error:
            show_error(error)
            out.print("Mail can be read, and not sent. To try again: perdure channels add email")
            return None
    out.print(plain(f"A job's report goes there with `deliver: email:{address}`.", "dim"))
    if "connection" in fields:
        out.print("If this sign-in lapses, only a paired chat can bring you its link.", style="dim")
    return f"email:{address}"


def _ask_smtp(address: str, imap_host: str) -> str | dict[str, Any] | None:
    """One question says both whether reports are sent, and through which server."""
    guess = re.sub(r"^imap\b", "smtp", imap_host)
    question = f"Send reports to {address} too, through {guess}? Yes, no, or another SMTP server"
    while (typed := ask(question, "yes").lower()) not in ("n", "no"):
        try:
            return _server(guess if typed in ("y", "yes") else typed)
        except UsageError as error:
            show_error(error)
    return None


def _first_free(word: str, taken: set[str | None] | set[str]) -> str:
    names = (f"{word}{number}" if number > 1 else word for number in count(1))
    return next(name for name in names if name not in taken)


def _valid(section: type[T], value: object) -> T:
    found, problems = parse_document(json.dumps(value), Path()).attempt(section, value)
    if found is None:
        raise UsageError(problems[0].cause, problems[0].fix)
    return found
