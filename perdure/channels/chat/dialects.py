"""Writes styled text as markup. A service with a markup of its own subclasses `Dialect`."""

import html
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby

from perdure.channels.chat.outbound import OutboundMessage
from perdure.channels.chat.spans import Style, StyleKind, TextSpan, text_of

GAP = "\u200b"
"""A zero-width space, which breaks up mentions and markup that a service would act on."""

_GROUP_MENTION = (
    r"@(?=(?:everyone|here|channel|room)\b(?!\.\w))|(?<=<)!(?=everyone|here|channel|subteam)"
)
MENTION_IN_CODE = re.compile(rf"{_GROUP_MENTION}|(?<=<)@(?!{GAP})", re.I)
"""Matches fewer mentions than the pattern for prose, so that `@property` can be copied."""
MENTION = re.compile(rf"{MENTION_IN_CODE.pattern}|(?<![A-Za-z0-9/])@(?=\w|\Z)", re.I)
FENCE = re.compile(r"`(?=``)|(?<=``)`|\A`|`\Z")
_LINE = re.compile(r"\S(?:.*\S)?")


class Dialect(ABC):
    """How a service wants its text marked up, and how it measures a message."""

    mentions_in_plain_text = MENTION_IN_CODE
    """What must be broken up in a message that is sent with no markup."""

    def message(self, spans: Sequence[TextSpan]) -> OutboundMessage:
        plain = defused(PlainText().write(spans), self.mentions_in_plain_text)
        return OutboundMessage(plain, self.write(spans))

    def whole(self, message: OutboundMessage, documents: Sequence[str]) -> OutboundMessage:
        """For a message that holds all of these Markdown texts, and may show them better."""
        return message

    def size(self, message: OutboundMessage) -> int:
        """Tags are counted even where the service would not, so that either form fits."""
        return max(map(self.length, (message.plain, message.markup or "")))

    def length(self, text: str) -> int:
        return len(text)

    def write(self, spans: Sequence[TextSpan], depth: int = 0) -> str:
        pieces = []
        for styles, members in groupby(spans, lambda span: span.styles[depth : depth + 1]):
            group = list(members)
            if not styles:
                pieces.append(self.escape(defused(text_of(group), MENTION)))
            elif styles[0].look in (StyleKind.CODE, StyleKind.BLOCK):
                pieces.append(self.code(styles[0], defused(text_of(group), MENTION_IN_CODE)))
            elif styles[0].look is StyleKind.LINK:
                pieces.append(self.link(styles[0].detail, text_of(group)))
            else:
                pieces.append(self.wrap(styles[0].look, self.write(group, depth + 1)))
        return "".join(pieces)

    @abstractmethod
    def escape(self, text: str) -> str: ...

    @abstractmethod
    def code(self, style: Style, text: str) -> str: ...

    @abstractmethod
    def link(self, url: str, label: str) -> str: ...

    @abstractmethod
    def wrap(self, look: StyleKind, markup: str) -> str: ...


class PlainText(Dialect):
    def escape(self, text: str) -> str:
        return text

    def code(self, style: Style, text: str) -> str:
        return text

    def link(self, url: str, label: str) -> str:
        shown = defused(label, MENTION)
        return shown if label == url.removeprefix("mailto:") else f"{shown} ({url})"

    def wrap(self, look: StyleKind, markup: str) -> str:
        return quoted(markup) if look is StyleKind.QUOTE else markup


class InlineHtml(Dialect):
    """HTML tags in text whose line breaks stay as they are."""

    def escape(self, text: str) -> str:
        return html.escape(text, quote=False)

    def code(self, style: Style, text: str) -> str:
        language = f' class="language-{style.detail}"' if style.detail else ""
        code = f"<code{language}>{html.escape(text, quote=False)}</code>"
        return f"<pre>{code}</pre>" if style.look is StyleKind.BLOCK else code

    def link(self, url: str, label: str) -> str:
        return f'<a href="{html.escape(url)}">{self.escape(defused(label, MENTION))}</a>'

    def wrap(self, look: StyleKind, markup: str) -> str:
        tag = {
            StyleKind.BOLD: "b",
            StyleKind.ITALIC: "i",
            StyleKind.STRUCK: "del",
            StyleKind.QUOTE: "blockquote",
        }[look]
        return f"<{tag}>{markup}</{tag}>"


class Html(InlineHtml):
    """Goes out beside the plain text. Its size is the bytes of both together, as JSON."""

    _BREAKS_AT_BLOCK = re.compile(r"(?:<br>){0,2}(</?(?:pre|blockquote)>)(?:<br>){0,2}")

    def size(self, message: OutboundMessage) -> int:
        return sum(len(json.dumps(form)) for form in (message.plain, message.markup or ""))

    def write(self, spans: Sequence[TextSpan], depth: int = 0) -> str:
        return self._BREAKS_AT_BLOCK.sub(r"\1", super().write(spans, depth))

    def escape(self, text: str) -> str:
        indented = re.sub(r"(?<=\n) +", lambda found: "\xa0" * len(found[0]), text)
        return super().escape(indented).replace("\n", "<br>")


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def defused(text: str, pattern: re.Pattern[str]) -> str:
    return pattern.sub(rf"\g<0>{GAP}", text)


def between(sign: str, markup: str) -> str:
    """Puts a marker such as `**` around each line.

    It works only within a line, and with no space on its inner side.
    """
    return _LINE.sub(lambda line: f"{sign}{line[0]}{sign}", markup)


def quoted(markup: str) -> str:
    return "\n".join(f"> {line}" for line in markup.split("\n"))
