"""From an entry of `consumer.deliver`, such as `file:out.md`, to its channel."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from perdure import plugins
from perdure.channels import file, webhook
from perdure.channels.addresses import public_part
from perdure.channels.base import Channel
from perdure.channels.chat import recipients
from perdure.channels.chat.services import SERVICES
from perdure.channels.notify import services
from perdure.channels.notify.channel import NotifyChannel
from perdure.channels.plugin_channel import PluginChannel
from perdure.config.settings import Settings
from perdure.contracts.templates import Values, references
from perdure.core.errors import UsageError, did_you_mean
from perdure.plugins.api import Sender

if TYPE_CHECKING:
    from perdure.store.database import Store

INBOX = "inbox"
"""A target that needs no channel, since every result is in the inbox."""

_AS_APPRISE_URL = {"ntfy": "ntfys://HOST/TOPIC"}
_EXAMPLES = (*SERVICES, *_AS_APPRISE_URL)
_OWN = ("file", "webhook", INBOX)
_USE = (
    "Use `file:PATH`, `webhook:URL`, a chat such as `telegram:CHAT`, "
    "an apprise URL such as `ntfys://HOST/TOPIC`, or `inbox`."
)
_NAME = re.compile(r"[a-z][a-z0-9+.-]{0,19}")


def check_target(
    target: str, settings: Settings | None = None, workspace: Path | None = None
) -> None:
    """Raises UsageError unless results can be delivered there. Blocks."""
    senders = _senders(target, settings, workspace) if settings else {}
    if _parts(target)[0] in senders:
        return
    _check_form(target, senders)
    if not _is_apprise_url(target):
        return
    services.require()
    if target.startswith("{"):
        return
    if (scheme := _parts(target)[0].lower()) not in (known := services.schemes()):
        raise _unknown(scheme, [*known, *_OWN, *senders])
    if not references(target):
        services.load(target)


def require_set_up(target: str, settings: Settings) -> None:
    """Raises UsageError if it is a chat service that this machine cannot reach yet."""
    if service := recipients.service_of(target):
        service.require(settings)


def open_channel(
    target: str, workspace: Path, values: Values, settings: Settings, store: "Store | None" = None
) -> Channel:
    """Blocks, and raises UsageError. An address that cannot be used is reported by `send`."""
    senders = _senders(target, settings, workspace)
    if sender := senders.get(_parts(target)[0]):
        return PluginChannel(sender, target, workspace, values, settings)
    _check_form(target, senders)
    if target == INBOX:
        raise UsageError("The inbox is not a channel: every result is already there.")
    kind, address = _parts(target)
    if kind == "file":
        return file.FileChannel(address, workspace, values, settings)
    if kind == "webhook":
        return webhook.WebhookChannel(address, values, settings)
    if service := recipients.service_of(target):
        from perdure.channels.chat.channel import ChatChannel

        if store is None:
            raise UsageError(f"Only a run can deliver to {service.name}.")
        return ChatChannel(service, target, values, settings, store)
    return NotifyChannel(target, values)


def is_file(target: str) -> bool:
    return _parts(target)[0] == "file"


def shown(target: str) -> str:
    """The target without passwords, tokens or query, for labels. A URL loses its path too."""
    kind, address = _parts(target)
    if kind in ("file", INBOX):
        return " ".join(target.split())
    if (service := recipients.service_of(target)) and recipients.is_address(service, address):
        return f"{kind}:{address}"
    if kind != "webhook" and address and _NAME.fullmatch(kind) and not address.startswith("//"):
        return f"{kind}:…"
    return f"webhook:{public_part(address)}" if kind == "webhook" else public_part(target)


def _senders(target: str, settings: Settings, workspace: Path | None) -> dict[str, Sender]:
    """The plugins' channels that could be meant. None of them takes over an apprise URL."""
    kind, address = _parts(target)
    is_own = kind in _OWN or kind in SERVICES
    senders = {} if is_own else plugins.provided(settings, "channel", workspace)
    could_be_apprise = kind in senders and address.startswith("//") and services.is_installed()
    return {} if could_be_apprise and kind in services.schemes() else senders


def _check_form(target: str, plugged: Iterable[str]) -> None:
    kind, address = _parts(target)
    if kind == "file":
        file.check_address(address)
    elif kind == "webhook":
        webhook.check_address(address)
    elif recipients.service_of(target):
        if not references(target):
            recipients.parse(target)
    elif target != INBOX and not _is_apprise_url(target):
        raise _mistake(target, kind, plugged)


def _is_apprise_url(target: str) -> bool:
    kind, address = _parts(target)
    is_url = address.startswith("//") and bool(_NAME.fullmatch(kind.lower()))
    return target.startswith("{secret.") or (
        is_url and kind.lower() not in (*_OWN, "http", "https")
    )


def _mistake(target: str, kind: str, plugged: Iterable[str]) -> UsageError:
    name = kind.lower()
    if kind == INBOX:
        return UsageError("`inbox` takes no address.", "Write just `inbox`.")
    if name in ("http", "https"):
        return UsageError("A URL alone names no channel.", "Put `webhook:` before it.")
    if target.startswith("{"):
        return UsageError("Only a secret can stand for a whole target.", _USE)
    if name in SERVICES or name == "mailto":
        meant = name if name in SERVICES else "email"
        return UsageError(f"This channel is called `{meant}`.", _example(meant))
    if name in _AS_APPRISE_URL:
        return UsageError(f"Delivery by `{name}` needs an apprise URL.", _example(name))
    if ":" not in target and "@" in target:
        return UsageError("An address alone names no channel.", _example("email"))
    if ":" not in target and ("/" in target or "." in target):
        return UsageError("A path alone names no channel.", f"Did you mean `file:{target}`?")
    if services.is_installed() and name in services.schemes():
        return UsageError(f"`{name}` is an apprise service.", f"Write its URL: `{name}://…`.")
    return _unknown(name, [*_OWN, *_EXAMPLES, *plugged])


def _unknown(name: str, known: list[str]) -> UsageError:
    if not _NAME.fullmatch(name):  # It may be a token.
        return UsageError("This names no channel.", _USE)
    cause = f"There is no channel called `{name}`."
    if meant := did_you_mean(name, known):
        examples = [_example(each) for each in _EXAMPLES if f"`{each}`" in meant]
        return UsageError(cause, " ".join([meant, *(examples or [_USE])]))
    return UsageError(cause, _USE)


def _example(name: str) -> str:
    if name in SERVICES:
        return recipients.example(name)
    return f"Write it like `{_AS_APPRISE_URL[name]}`."


def _parts(target: str) -> tuple[str, str]:
    kind, _, address = target.partition(":")
    return kind.strip(), address.strip()
