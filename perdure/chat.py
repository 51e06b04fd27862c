"""What a plugin needs in order to add a two-way chat channel.

Built-in adapters send through `network/http.py`, and use a service's library only to build requests
or to listen. The libraries retry unseen, and cannot tell "not sent" from "no answer". Telegram's is
python-telegram-bot, since aiogram pins an older pydantic.
"""

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import (
    Attachment,
    BadCredentials,
    Capabilities,
    ChatAdapter,
    ChatAddress,
    InboundMessage,
    InboundSink,
    Quote,
    RateLimited,
)
from perdure.channels.chat.dialects import Dialect, Html, PlainText
from perdure.channels.chat.outbound import OutboundFile, OutboundMessage
from perdure.channels.chat.services import AddressForm, ChatService

__all__ = [
    "AddressForm",
    "Attachment",
    "BadCredentials",
    "Capabilities",
    "ChatAdapter",
    "ChatAddress",
    "ChatService",
    "Dialect",
    "Html",
    "InboundMessage",
    "InboundSink",
    "MaybeDelivered",
    "OutboundFile",
    "OutboundMessage",
    "PlainText",
    "Quote",
    "RateLimited",
    "Undelivered",
]
