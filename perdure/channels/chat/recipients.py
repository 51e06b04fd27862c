"""Targets such as `telegram:123456789`. Imports no chat library and no SQL."""

import re
from dataclasses import dataclass

from perdure.channels.chat.services import SERVICES, ChatService
from perdure.core.errors import UsageError

_LONGEST = 320


@dataclass(frozen=True)
class _Form:
    pattern: str
    usage: str
    example: str


# Strict, so that an authority pattern such as `email:*@example.com` can match only one address.
_FORMS = {
    "telegram": _Form(r"(-?\d+|@\w+)(/\d+)?", "CHAT[/THREAD]", "123456789"),
    "slack": _Form(r"#?[\w.-]+|[A-Z0-9]+/\d+\.\d+", "CHANNEL[/THREAD]", "C0123456789"),
    "discord": _Form(r"\d+", "CHANNEL", "123456789012345678"),
    "matrix": _Form(r"![\w.=+/-]+(:[\w.:-]+)?|[#@][^\s:]+:[\w.:-]+", "ROOM", "#ops:example.org"),
    "email": _Form(r"[\w.+'=&/-]+@[\w-]+(\.[\w-]+)*", "ADDRESS", "ada@example.org"),
}


@dataclass(frozen=True)
class Recipient:
    service: ChatService
    address: str
    """For `Adapter.locate`."""

    def __str__(self) -> str:
        return f"{self.service.name}:{self.address}"


def service_of(target: str) -> ChatService | None:
    """None for a target of another kind, such as apprise's `slack://`."""
    name, _, address = target.partition(":")
    return None if address.strip().startswith("//") else SERVICES.get(name.strip())


def parse(target: str) -> Recipient:
    """Raises UsageError, which does not repeat the address: it may be a token."""
    if not (service := service_of(target)):
        forms = ", ".join(f"`{name}:{form.usage}`" for name, form in _FORMS.items())
        raise UsageError("This names no chat service.", f"Use one of {forms}.")
    address = target.partition(":")[2].strip()
    if not is_address(service, address):
        form = f"{service.name}:{_FORMS[service.name].usage}"
        raise UsageError(f"This does not have the form `{form}`.", example(service.name))
    return Recipient(service, address.lower() if service.name == "email" else address)


def is_address(service: ChatService, address: str) -> bool:
    return len(address) <= _LONGEST and bool(re.fullmatch(_FORMS[service.name].pattern, address))


def example(name: str) -> str:
    return f"Write it like `{name}:{_FORMS[name].example}`."
