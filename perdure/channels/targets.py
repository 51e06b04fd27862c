"""From an entry of `consumer.deliver`, such as `file:out.md`, to its channel."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from perdure import plugins
from perdure.channels import file, webhook
from perdure.channels.addresses import public_part
from perdure.channels.base import Channel, UrlChannel
from perdure.channels.chat import recipients, services
from perdure.channels.plugin_channel import PluginChannel
from perdure.config.settings import Settings
from perdure.contracts.templates import Values, references
from perdure.core.errors import UsageError, did_you_mean
from perdure.registry.built_in import built_in
from perdure.registry.plugin import Sender

if TYPE_CHECKING:
    from perdure.store.database import Store

INBOX = "inbox"
"""A target that needs no channel, since every result is in the inbox."""

OWN_SCHEMES = ("file", "webhook", INBOX)
_NAME = re.compile(r"[a-z][a-z0-9+.-]{0,19}")


def check_target(
    target: str, settings: Settings | None = None, workspace: Path | None = None
) -> None:
    """Raises UsageError unless results can be delivered there. This does blocking I/O."""
    senders = _senders(target, settings, workspace) if settings else {}
    if _parts(target)[0] in senders:
        return
    _check_form(target, senders, settings)
    if not _is_url(target):
        return
    (urls := _urls()).require()
    if target.startswith("{"):
        return
    if (scheme := _parts(target)[0].lower()) not in (known := urls.schemes()):
        raise _unknown(scheme, [*known, *OWN_SCHEMES, *senders])
    if not references(target):
        urls.check(target)


def require_set_up(target: str, settings: Settings) -> None:
    """Raises UsageError if it is a chat service that this machine cannot reach yet."""
    if service := _chat(target, settings):
        service.require(settings)


def open_channel(
    target: str, workspace: Path, values: Values, settings: Settings, store: "Store | None" = None
) -> Channel:
    """Makes a target's channel, or raises UsageError.

    This does blocking I/O. An address that cannot be used is reported by `send`.
    """
    senders = _senders(target, settings, workspace)
    if sender := senders.get(_parts(target)[0]):
        return PluginChannel(sender, target, workspace, values, settings)
    _check_form(target, senders, settings)
    if target == INBOX:
        raise UsageError("The inbox is not a channel: every result is already there.")
    kind, address = _parts(target)
    if kind == "file":
        return file.FileChannel(address, workspace, values, settings)
    if kind == "webhook":
        return webhook.WebhookChannel(address, values, settings)
    if service := _chat(target, settings):
        from perdure.channels.chat.channel import ChatChannel

        if store is None:
            raise UsageError(f"Only a run can deliver to {service.name}.")
        return ChatChannel(service, target, values, settings, store)
    return _urls().open(target, values)


def is_file(target: str) -> bool:
    return _parts(target)[0] == "file"


def shown(target: str) -> str:
    """The target without passwords, tokens or query, for labels. A URL loses its path too."""
    kind, address = _parts(target)
    if kind in ("file", INBOX):
        return " ".join(target.split())
    if (
        (service := built_in("chat").get(kind))
        and service.address.fits(address)
        and address[:2] != "//"
    ):
        return f"{kind}:{address}"
    if kind != "webhook" and address and _NAME.fullmatch(kind) and not address.startswith("//"):
        return f"{kind}:…"
    return f"webhook:{public_part(address)}" if kind == "webhook" else public_part(target)


def _senders(target: str, settings: Settings, workspace: Path | None) -> dict[str, Sender]:
    """The plugins' channels that could be meant. None takes over a built-in URL scheme."""
    kind, address = _parts(target)
    is_own = kind in OWN_SCHEMES or kind in built_in("chat")
    senders = {} if is_own else plugins.provided(settings, "channel", workspace)
    could_be_url = kind in senders and address.startswith("//") and _urls().is_installed()
    return {} if could_be_url and kind in _urls().schemes() else senders


def _chat(target: str, settings: Settings | None) -> services.ChatService | None:
    return None if _parts(target)[0] in OWN_SCHEMES else recipients.service_of(target, settings)


def _urls() -> UrlChannel:
    channels: list[UrlChannel] = list(built_in("URL channel").values())
    return channels[0]


def _check_form(target: str, from_plugins: Iterable[str], settings: Settings | None) -> None:
    kind, address = _parts(target)
    if kind == "file":
        file.check_address(address)
    elif kind == "webhook":
        webhook.check_address(address)
    elif _chat(target, settings):
        if not references(target):
            recipients.parse(target, settings)
    elif target != INBOX and not _is_url(target):
        chats = plugins.provided(settings, "chat") if settings else {}
        raise _mistake(target, kind, [*from_plugins, *chats])


def _is_url(target: str) -> bool:
    kind, address = _parts(target)
    is_url = address.startswith("//") and bool(_NAME.fullmatch(kind.lower()))
    return target.startswith("{secret.") or (
        is_url and kind.lower() not in (*OWN_SCHEMES, "http", "https")
    )


def _mistake(target: str, kind: str, from_plugins: Iterable[str]) -> UsageError:
    name, urls, chats = kind.lower(), _urls(), built_in("chat")
    if kind == INBOX:
        return UsageError("`inbox` takes no address.", "Write just `inbox`.")
    if name in ("http", "https"):
        return UsageError("A URL alone names no channel.", "Put `webhook:` before it.")
    if target.startswith("{"):
        return UsageError("Only a secret can stand for a whole target.", _usage())
    if name in chats:
        return UsageError(f"This channel is called `{name}`.", chats[name].example)
    if name in urls.examples:
        return UsageError(f"Delivery by `{name}` needs an {urls.name} URL.", _examples()[name])
    # The service whose addresses look like those of a `mailto:` link.
    by_mail = next(each for each in chats.values() if each.address.fits("ada@example.org"))
    if name == "mailto":
        return UsageError(f"This channel is called `{by_mail.name}`.", by_mail.example)
    if ":" not in target and "@" in target:
        return UsageError("An address alone names no channel.", by_mail.example)
    if ":" not in target and ("/" in target or "." in target):
        return UsageError("A path alone names no channel.", f"Did you mean `file:{target}`?")
    if urls.is_installed() and name in urls.schemes():
        return UsageError(f"`{name}` is an {urls.name} service.", f"Write its URL: `{name}://…`.")
    return _unknown(name, [*OWN_SCHEMES, *_examples(), *from_plugins])


def _unknown(name: str, known: list[str]) -> UsageError:
    if not _NAME.fullmatch(name):  # It may be a token.
        return UsageError("This names no channel.", _usage())
    cause = f"There is no channel called `{name}`."
    if meant := did_you_mean(name, known):
        examples = [text for each, text in _examples().items() if f"`{each}`" in meant]
        return UsageError(cause, " ".join([meant, *(examples or [_usage()])]))
    return UsageError(cause, _usage())


def _examples() -> dict[str, str]:
    urls = {name: f"Write it like `{url}`." for name, url in _urls().examples.items()}
    return {name: service.example for name, service in built_in("chat").items()} | urls


def _usage() -> str:
    chat, urls = next(iter(built_in("chat"))), _urls()
    return (
        f"Use `file:PATH`, `webhook:URL`, a chat such as `{chat}:CHAT`, "
        f"an {urls.name} URL such as `{next(iter(urls.examples.values()))}`, or `inbox`."
    )


def _parts(target: str) -> tuple[str, str]:
    kind, _, address = target.partition(":")
    return kind.strip(), address.strip()
