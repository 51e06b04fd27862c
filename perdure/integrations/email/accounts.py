"""The mailboxes under `mail` in config.yaml, each of which belongs to one principal."""

from perdure.config.personal_accounts import PersonalAccount
from perdure.config.settings import Settings
from perdure.contracts.sources import MailSource
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE
from perdure.core.problems import listed, shown
from perdure.integrations.email.settings import Mailbox

SET_UP = "Run `perdure connect mail`."


def all_of(settings: Settings) -> dict[str, Mailbox]:
    """Only the home's file counts. A profile's could send the password to another server."""
    found = settings.for_profile(DEFAULT_PROFILE).config().mail
    return {name: each for name, each in found.items() if isinstance(each, Mailbox)}


def owned_by(settings: Settings, principal: str) -> dict[str, Mailbox]:
    return {name: each for name, each in all_of(settings).items() if each.principal == principal}


def password_variable(name: str) -> str:
    return f"MAIL_{name.upper()}_PASSWORD"


def personal(settings: Settings) -> list[PersonalAccount]:
    return [
        PersonalAccount(each.principal, f"mail.{name}", password_variable(name))
        for name, each in all_of(settings).items()
    ]


def find(source: MailSource, settings: Settings, principal: str) -> tuple[str, Mailbox]:
    """The name and settings of the account that a source reads. Raises UsageError."""
    own = owned_by(settings, principal)
    if not own:
        raise UsageError("You have no mail account.", SET_UP)
    wanted = (source.account or "").lower()
    found = [name for name, each in own.items() if wanted in ("", name, each.address.lower())]
    if len(found) != 1:
        cause = (
            "You have several mail accounts."
            if found
            else f"You have no mail account {shown(source.account)}."
        )
        raise UsageError(cause, f"Set `account` to {listed(own)}.")
    name, mailbox = found[0], own[found[0]]
    if not (mailbox.connection or settings.get(variable := password_variable(name))):
        raise UsageError(f"{variable} is not set.", f"Run `perdure config set {variable}`.")
    return name, mailbox
