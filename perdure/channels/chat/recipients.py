"""Targets that name a chat, as `SERVICE:ADDRESS`. Imports no chat library and no SQL."""

from dataclasses import dataclass

from perdure.channels.chat import services
from perdure.channels.chat.services import ChatService
from perdure.config.settings import Settings
from perdure.core.errors import UsageError


@dataclass(frozen=True)
class Recipient:
    service: ChatService
    address: str
    """The address in the form that `ChatAdapter.locate` takes."""

    def __str__(self) -> str:
        return f"{self.service.name}:{self.address}"


def service_of(target: str, settings: Settings | None = None) -> ChatService | None:
    """The target's chat service.

    It is None for a target of another kind, such as a URL whose scheme is a service's name.
    """
    name, _, address = target.partition(":")
    return None if address.strip().startswith("//") else services.find(name.strip(), settings)


def parse(target: str, settings: Settings | None = None) -> Recipient:
    """Parses a target. Its UsageError does not repeat the address, which may be a token."""
    if not (service := service_of(target, settings)):
        known = services.known(settings or Settings()).values()
        forms = ", ".join(f"`{each.name}:{each.address.usage}`" for each in known)
        raise UsageError("This names no chat service.", f"Use one of {forms}.")
    address, form = target.partition(":")[2].strip(), service.address
    if not form.fits(address):
        cause = f"This does not have the form `{service.name}:{form.usage}`."
        raise UsageError(cause, service.example)
    return Recipient(service, address.lower() if form.ignores_case else address)
