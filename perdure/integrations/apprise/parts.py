"""Splits a notification into the messages that a service takes.

apprise can split too, but it counts characters where services count UTF-16 units or bytes, and it
has no limit on the number of parts.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from apprise import NotifyBase, NotifyFormat
from apprise.conversion import convert_between

from perdure.channels.base import Notification
from perdure.core import hosts
from perdure.core.ids import short

MOST_PARTS = 10

_NTFY_BYTES = 4096
_COUNTER = f" ({MOST_PARTS}/{MOST_PARTS})"
_MENTION = re.compile(r"(?<!\w)@(?=(everyone|here|channel|all|room)\b)|(?<=<)@", re.I)
_ALWAYS_MARKDOWN = ("Discord", "Mattermost")
"""These services render Markdown even in what apprise sends them as plain text."""
_URL_OR_MARKUP = re.compile(r"(https?://[^\s<>\[\]*`|\\]+)|[\\*_~`|\[\]<>#]")


@dataclass(frozen=True)
class NotifyMessage:
    title: str
    text: str
    """The text, escaped for the format that `markup_of` gives for the service."""


def markup_of(service: NotifyBase) -> NotifyFormat:
    return service.resolve_format(NotifyFormat.TEXT)


def parts_of(notification: Notification, service: NotifyBase) -> list[NotifyMessage]:
    is_ntfy = str(service.service_name) == "ntfy"
    limit = _NTFY_BYTES if is_ntfy else service.body_maxlen

    def size(text: str) -> int:
        sent = service.dialect_convert(_escaped(text, service), markup_of(service))
        return len(json.dumps(sent)) if is_ntfy else len(sent.encode("utf-16-le")) // 2

    title, text = " ".join(notification.subject.split()), notification.text.strip()
    if len(title + _COUNTER) > min(service.title_maxlen, limit // 4) or not text:
        title, text = "", f"{title}\n\n{text}".strip()
    # A link to this machine leads nowhere on the reader's phone.
    if notification.link and not hosts.is_loopback(urlsplit(notification.link).hostname or ""):
        text += f"\n\n{notification.link}"
    if service.body_max_line_count:  # The lines after that many would be dropped.
        text = " ".join(text.split())
    text = _MENTION.sub("@\u200b", text)

    capacity = limit - (size(f"{title}{_COUNTER}\r\n") if title else 0)
    notice = f" [Cut. See: perdure runs show {short(notification.run_id)}]"
    pieces = [_escaped(piece, service) for piece in _split(text, notice, capacity, size)]
    if len(pieces) == 1 or not title:
        return [NotifyMessage(title, piece) for piece in pieces]
    return [
        NotifyMessage(f"{title} ({n}/{len(pieces)})", piece) for n, piece in enumerate(pieces, 1)
    ]


def _escaped(text: str, service: NotifyBase) -> str:
    """Escapes the text, since some plugins treat any text as markup, whatever its stated format."""
    markup = markup_of(service)
    if markup is NotifyFormat.TEXT and str(service.service_name) in _ALWAYS_MARKDOWN:
        return _URL_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", text)
    return str(convert_between(NotifyFormat.TEXT, markup, text))  # type: ignore[no-untyped-call]


def _split(text: str, notice: str, capacity: int, size: Callable[[str], int]) -> list[str]:
    pieces: list[str] = []
    while len(text) > capacity or size(text) > capacity:
        if len(pieces) == MOST_PARTS - 1:
            return [*pieces, _head(text, capacity - size(notice), size).rstrip() + notice]
        head = _head(text, capacity, size)
        pieces.append(head.rstrip())
        text = text[len(head) :].lstrip("\n")
    return [piece for piece in (*pieces, text) if piece.strip()]


def _head(text: str, capacity: int, size: Callable[[str], int]) -> str:
    """The most that fits, up to the end of a line or a word if one is near."""
    end = max(1, bisect_right(range(1, capacity + 1), capacity, key=lambda n: size(text[:n])))
    for gap in ("\n", " "):
        if (found := text.rfind(gap, end // 2, end)) > 0:
            return text[: found + 1]
    return text[:end]
