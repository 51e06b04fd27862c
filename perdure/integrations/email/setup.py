"""`perdure connect mail`: asks for a mail account, and saves it once its server has accepted it."""

import asyncio
import json
import re
from typing import Any

import typer

from perdure.channels.base import Undelivered
from perdure.channels.chat import services
from perdure.cli import terminal_input
from perdure.cli.caller import settings_of
from perdure.cli.render.output import out, plain
from perdure.cli.setup.questions import ask, show_error
from perdure.client.home.channels import ChannelSetup
from perdure.config.edit import set_value, unset_value
from perdure.config.settings import Settings
from perdure.core.document import parse_document
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.integrations.email import accounts, providers
from perdure.integrations.email.settings import Mailbox, MailLogin, MailServer


def set_up(context: typer.Context) -> str | None:
    """Returns the target that sends reports to the account, if the person wants them there."""
    settings, principal = settings_of(context).for_profile(DEFAULT_PROFILE), context.obj.principal
    services.named("email").require_library()
    address = _valid(MailLogin, {"address": ask("Your e-mail address")}).address
    provider = providers.of_address(address)
    imap = provider.imap if provider else ask("IMAP server", f"imap.{address.partition('@')[2]}")
    provider = provider or providers.of_server(_valid(MailServer, imap).host)
    fields = {"address": address, "imap": imap, "principal": principal}
    if provider and provider.password_help:
        out.print(plain(provider.password_help))
    password = ask("Password (not shown)", unseen=True)
    name = _name_for(settings, _valid(Mailbox, fields))
    variable = accounts.password_variable(name)
    asyncio.run(_try(_valid(Mailbox, fields), password))
    set_value(settings, variable, password) if password else unset_value(settings, variable)
    set_value(settings, f"mail.{name}", json.dumps(fields))
    out.print(plain(f"Connected to {address}. A job reads it with the source `mail: INBOX`."))
    return _offer_delivery(settings, fields, password, provider) if principal == OWNER else None


async def _try(mailbox: Mailbox, password: str) -> None:
    from perdure.integrations.email.servers import ImapFolder, MailAccount

    try:
        async with ImapFolder(MailAccount(mailbox, password)):
            return
    except Undelivered as error:
        raise PerdureError(error.message, "Nothing was saved.") from None


def _offer_delivery(
    settings: Settings, login: dict[str, str], password: str, provider: providers.Provider | None
) -> str | None:
    """Adds an e-mail channel that only sends, unless there is a channel already."""
    address = login["address"]
    if not terminal_input.confirm(f"Send reports to {address} too?", default=True):
        return None
    if services.named("email").stated(settings) is None:
        guess = re.sub(r"^imap\b", "smtp", login["imap"].partition(":")[0])
        smtp = provider.smtp if provider else ask("SMTP server", guess)
        try:
            draft = ChannelSetup(settings, "email", [f"address={address}", f"smtp={smtp}"])
            draft.set_secret("EMAIL_PASSWORD", password)
            asyncio.run(draft.save())
        except PerdureError as error:
            show_error(error)
            out.print("Mail is read, and not sent. To try again: `perdure channels add email`.")
            return None
    return f"email:{address}"


def _name_for(settings: Settings, mailbox: Mailbox) -> str:
    """The name that this account has already, or else a free one from its domain."""
    taken = accounts.all_of(settings)
    for name, each in accounts.owned_by(settings, mailbox.principal).items():
        if each.address.lower() == mailbox.address.lower():
            return name
    word = re.sub(r"^[^a-z]+|-", "", mailbox.address.lower().split("@")[1].split(".")[0])[:30]
    names = (
        f"{word or 'mail'}{number if number > 1 else ''}" for number in range(1, len(taken) + 2)
    )
    return next(name for name in names if name not in taken)


def _valid(section: Any, value: object) -> Any:
    from pathlib import Path

    found, problems = parse_document(json.dumps(value), Path()).attempt(section, value)
    if found is None:
        raise UsageError(problems[0].cause, problems[0].fix)
    return found
