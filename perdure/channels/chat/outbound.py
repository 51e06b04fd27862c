"""A message as it is given to a chat service, with its buttons and its file."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Button:
    label: str
    data: str
    """At most 64 bytes of ASCII."""


@dataclass(frozen=True)
class OutboundFile:
    name: str
    media_type: str
    content: bytes
    is_voice: bool = False
    """It is speech in Ogg Opus, and goes as a voice note where the service has those."""
    seconds: float = 0
    """How long a voice note lasts."""


@dataclass(frozen=True)
class OutboundMessage:
    """One message, within the service's limit."""

    plain: str
    markup: str | None = None
    """In the adapter's dialect. Without it, `plain` must reach the reader as it is."""
    buttons: Sequence[Button] = ()
    file: OutboundFile | None = None
    """With a file, the text is its caption, of at most 1,000 of the dialect's units."""
    subject: str | None = None
    """The subject, for a service whose messages have one."""
    more_files: Sequence[OutboundFile] = ()
    """Those after `file`. Only an adapter that declares `attaches` gets any."""
