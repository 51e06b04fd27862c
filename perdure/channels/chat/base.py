"""What an adapter is: it talks to one service, and declares what that service can do.

The outbox does the splitting, formatting, pacing, retries and the record of sent messages. An
adapter makes one request for each call, and raises one of the errors here or in `channels.base`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol

from perdure.channels.base import Undelivered
from perdure.channels.chat.outbound import OutboundMessage
from perdure.connections.errors import SignInNeeded

if TYPE_CHECKING:
    from perdure.channels.chat.dialects import Dialect


@dataclass(frozen=True)
class Capabilities:
    dialect: "Dialect"
    longest: int
    """The length limit of one message, in the dialect's units."""
    largest_file: int
    """Bytes that may be uploaded."""
    pause: float = 0
    """Seconds to leave between two sends or edits in one chat."""
    keyed_for: timedelta | None = None
    """How long the service recognises a repeated send by its idempotency key."""
    edits: bool = False
    deletes: bool = False
    buttons: bool = False
    typing: float | None = None
    """Seconds for which a typing indicator lasts."""
    attaches: bool = False
    """One message holds a text and all its files, as an e-mail does. They share `largest_file`."""


@dataclass(frozen=True)
class ChatAddress:
    chat: str
    thread: str | None = None


@dataclass(frozen=True)
class Attachment:
    name: str
    media_type: str
    handle: str
    """What `Adapter.download` needs. It is stored, so it holds no credential."""
    size: int | None = None
    is_own_voice: bool = False
    """A voice note that the sender recorded, and did not forward. Other audio is untrusted."""


@dataclass(frozen=True)
class Quote:
    """Text that a message answers or passes on. The model gets it as data."""

    author: str
    text: str
    is_from_sender: bool = False
    """The service vouches that the message's own sender wrote it."""
    is_from_bot: bool = False


def location_text(latitude: float, longitude: float) -> str:
    """How a shared location stands in a message's text."""
    return f"[Shared location: latitude {latitude:.6f}, longitude {longitude:.6f}]"


@dataclass(frozen=True)
class InboundMessage:
    """A message, or the press of a button."""

    id: str
    """The service's id for it, unique in this channel and the same when it is delivered again."""
    address: ChatAddress
    """Where an answer goes."""
    sender: str
    """The account's id, which its holder cannot change."""
    sender_name: str
    text: str = ""
    """As the person typed it, without the mention of the bot."""
    is_direct: bool = True
    """Nobody but the sender and the bot can read this chat."""
    mentions_bot: bool = False
    replies_to: str | None = None
    """The id of the message that it answers or whose button was pressed, as `send` gave it."""
    pressed: str | None = None
    """The button's `data`."""
    attachments: tuple[Attachment, ...] = ()
    is_automatic: bool = False
    """From the bot itself, another bot, a mailing list or an auto-responder."""
    is_proven: bool = True
    """The service has authenticated the sender. An e-mail's From line alone does not count."""
    quotes: tuple[Quote, ...] = ()
    """That of the message which it answers comes first."""


class RateLimited(Undelivered):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message, passing=True)
        self.seconds = seconds


class MarkupRefused(Undelivered):
    """The service refused the message's markup. The plain text may still get through."""


class BadCredentials(Undelivered):
    """The service refused the credentials. The message names the setting and the fix."""


class ConnectionLapsed(BadCredentials):
    """The service is reached with a connection of the owner's, which needs a sign-in."""

    def __init__(self, lapse: SignInNeeded) -> None:
        super().__init__(str(lapse))
        self.lapse = lapse


@dataclass(frozen=True)
class InboundSink:
    """Where a listening adapter puts what it gets."""

    put: Callable[[InboundMessage], Awaitable[None]]
    """Returns once the message is stored. Only then may the adapter acknowledge it to the service.
    """
    cursor: str | None
    """What `advance` was last given, for an adapter that must know where it left off."""
    advance: Callable[[str], Awaitable[None]]
    connected: Callable[[], Awaitable[None]]
    """To be called once messages can arrive."""


class ChatAdapter(Protocol):
    """Talks to one chat service.

    Making one does no I/O. No message that it sends may notify anyone through a mention.
    """

    name: str
    abilities: Capabilities

    async def whoami(self) -> str:
        """Checks the credentials, and returns the bot's name."""

    async def listen(self, mailbox: InboundSink) -> None:
        """Receives messages until it is cancelled. Raises if the connection or credentials fail."""

    async def locate(self, target: str) -> ChatAddress:
        """Resolves what follows a target's colon: a chat, or an account for a direct message."""

    async def send(self, address: ChatAddress, message: OutboundMessage, key: str) -> str:
        """Returns the message's id, which is unique in its chat."""

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        """Raises Undelivered if it has more bytes than `limit`."""
        raise Undelivered(f"{self.name} cannot download a file.")

    async def edit(self, address: ChatAddress, message_id: str, message: OutboundMessage) -> None:
        """An edit that changes nothing succeeds."""
        raise Undelivered(f"{self.name} cannot edit a message.")

    async def delete(self, address: ChatAddress, message_id: str) -> None:
        """Deletes a message. One that is gone already counts as deleted."""
        raise Undelivered(f"{self.name} cannot delete a message.")

    async def show_typing(self, address: ChatAddress) -> None:
        return None

    async def close(self) -> None:
        return None
