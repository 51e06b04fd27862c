"""Styled text in each service's markup, and its length as that service counts it."""

import html
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby

from perdure.channels.chat.base import Dialect, OutboundMessage
from perdure.channels.chat.spans import Style, StyleKind, TextSpan, text_of

_GAP = "\u200b"
"""A space of no width. It breaks up what a service would act on."""

_CROWD = r"@(?=(?:everyone|here|channel|room)\b(?!\.\w))|(?<=<)!(?=everyone|here|channel|subteam)"
_MENTION_IN_CODE = re.compile(rf"{_CROWD}|(?<=<)@(?!{_GAP})", re.I)
"""Fewer than in prose, so that `@property` can be copied."""
_MENTION = re.compile(rf"{_MENTION_IN_CODE.pattern}|(?<![A-Za-z0-9/])@(?=\w|\Z)", re.I)
_FENCE = re.compile(r"`(?=``)|(?<=``)`|\A`|`\Z")
_LINE = re.compile(r"\S(?:.*\S)?")


def write(spans: Sequence[TextSpan], dialect: Dialect) -> OutboundMessage:
    plain = _Plain().write(spans)
    # Telegram finds mentions in any text that is not marked as code.
    mentions = _MENTION if dialect is Dialect.TELEGRAM else _MENTION_IN_CODE
    return OutboundMessage(_defused(plain, mentions), _WRITERS[dialect].write(spans))


def size(message: OutboundMessage, dialect: Dialect) -> int:
    """Tags are counted even where the service would not, so that either form fits."""
    forms = message.plain, message.markup or ""
    match dialect:
        case Dialect.HTML:
            return sum(len(json.dumps(form)) for form in forms)
        case Dialect.SLACK:
            return max(map(len, forms))
        case Dialect.TELEGRAM | Dialect.DISCORD:
            return max(len(form.encode("utf-16-le")) for form in forms) // 2


class _Writer(ABC):
    def write(self, spans: Sequence[TextSpan], depth: int = 0) -> str:
        pieces = []
        for styles, members in groupby(spans, lambda span: span.styles[depth : depth + 1]):
            group = list(members)
            if not styles:
                pieces.append(self.escape(_defused(text_of(group), _MENTION)))
            elif styles[0].look in (StyleKind.CODE, StyleKind.BLOCK):
                pieces.append(self.code(styles[0], _defused(text_of(group), _MENTION_IN_CODE)))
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


class _Plain(_Writer):
    def escape(self, text: str) -> str:
        return text

    def code(self, style: Style, text: str) -> str:
        return text

    def link(self, url: str, label: str) -> str:
        shown = _defused(label, _MENTION)
        return shown if label == url.removeprefix("mailto:") else f"{shown} ({url})"

    def wrap(self, look: StyleKind, markup: str) -> str:
        return _quoted(markup) if look is StyleKind.QUOTE else markup


class _Telegram(_Writer):
    def escape(self, text: str) -> str:
        return html.escape(text, quote=False)

    def code(self, style: Style, text: str) -> str:
        language = f' class="language-{style.detail}"' if style.detail else ""
        code = f"<code{language}>{html.escape(text, quote=False)}</code>"
        return f"<pre>{code}</pre>" if style.look is StyleKind.BLOCK else code

    def link(self, url: str, label: str) -> str:
        return f'<a href="{html.escape(url)}">{self.escape(_defused(label, _MENTION))}</a>'

    def wrap(self, look: StyleKind, markup: str) -> str:
        tag = {
            StyleKind.BOLD: "b",
            StyleKind.ITALIC: "i",
            StyleKind.STRUCK: "del",
            StyleKind.QUOTE: "blockquote",
        }[look]
        return f"<{tag}>{markup}</{tag}>"


class _Html(_Telegram):
    _BREAKS_AT_BLOCK = re.compile(r"(?:<br>){0,2}(</?(?:pre|blockquote)>)(?:<br>){0,2}")

    def write(self, spans: Sequence[TextSpan], depth: int = 0) -> str:
        return self._BREAKS_AT_BLOCK.sub(r"\1", super().write(spans, depth))

    def escape(self, text: str) -> str:
        indented = re.sub(r"(?<=\n) +", lambda found: "\xa0" * len(found[0]), text)
        return super().escape(indented).replace("\n", "<br>")


class _Slack(_Writer):
    """mrkdwn has no way to escape its own signs."""

    def escape(self, text: str) -> str:
        return html.escape(text, quote=False).replace("`", f"`{_GAP}")

    def code(self, style: Style, text: str) -> str:
        if style.look is StyleKind.BLOCK:
            return f"```\n{_defused(html.escape(text, quote=False), _FENCE)}\n```"
        return self.escape(text) if "`" in text else f"`{self.escape(text)}`"

    def link(self, url: str, label: str) -> str:
        return f"<{self.escape(url)}|{self.escape(_defused(label, _MENTION))}>"

    def wrap(self, look: StyleKind, markup: str) -> str:
        signs = {StyleKind.BOLD: "*", StyleKind.ITALIC: "_", StyleKind.STRUCK: "~"}
        return _between(signs[look], markup) if look in signs else _quoted(markup)


class _Discord(_Writer):
    # A backslash would become part of a URL. Angle brackets keep Discord from fetching it.
    _SPECIAL = re.compile(
        r"(https?://[^\s<>\[\]()*`|\\\"']*[\w/=])|[\\*_~`|\[\]<>]|^ *[#-]|(?<=\d)\.(?= )", re.M
    )

    def escape(self, text: str) -> str:
        def escaped(found: re.Match[str]) -> str:
            return f"<{found[1]}>" if found[1] else f"{found[0][:-1]}\\{found[0][-1]}"

        return self._SPECIAL.sub(escaped, text)

    def code(self, style: Style, text: str) -> str:
        if style.look is StyleKind.BLOCK:
            return f"```{style.detail}\n{_defused(text, _FENCE)}\n```"
        return f"`` {text.replace('`', f'`{_GAP}')} ``" if "`" in text else f"`{text}`"

    def link(self, url: str, label: str) -> str:
        # It shows no link whose label is a URL, and none to an e-mail address.
        if "://" in label or url.lower().startswith("mailto:"):
            return self.escape(_Plain().link(url, label))
        target = url.replace("(", "%28").replace(")", "%29")
        return f"[{self.escape(_defused(label, _MENTION))}](<{target}>)"

    def wrap(self, look: StyleKind, markup: str) -> str:
        signs = {StyleKind.BOLD: "**", StyleKind.ITALIC: "*", StyleKind.STRUCK: "~~"}
        return _between(signs[look], markup) if look in signs else _quoted(markup)


_WRITERS: dict[Dialect, _Writer] = {
    Dialect.TELEGRAM: _Telegram(),
    Dialect.HTML: _Html(),
    Dialect.SLACK: _Slack(),
    Dialect.DISCORD: _Discord(),
}


def _defused(text: str, pattern: re.Pattern[str]) -> str:
    return pattern.sub(rf"\g<0>{_GAP}", text)


def _between(sign: str, markup: str) -> str:
    """Such a sign works only within a line, and with no space on its inner side."""
    return _LINE.sub(lambda line: f"{sign}{line[0]}{sign}", markup)


def _quoted(markup: str) -> str:
    return "\n".join(f"> {line}" for line in markup.split("\n"))
