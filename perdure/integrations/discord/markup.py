"""Discord's Markdown."""

import re

from perdure.channels.chat.dialects import (
    FENCE,
    GAP,
    MENTION,
    Dialect,
    PlainText,
    between,
    defused,
    quoted,
    utf16_length,
)
from perdure.channels.chat.spans import Style, StyleKind


class DiscordMarkdown(Dialect):
    # A backslash would become part of a URL. Angle brackets keep Discord from fetching it.
    _SPECIAL = re.compile(
        r"(https?://[^\s<>\[\]()*`|\\\"']*[\w/=])|[\\*_~`|\[\]<>]|^ *[#-]|(?<=\d)\.(?= )", re.M
    )

    def length(self, text: str) -> int:
        return utf16_length(text)

    def escape(self, text: str) -> str:
        def escaped(found: re.Match[str]) -> str:
            return f"<{found[1]}>" if found[1] else f"{found[0][:-1]}\\{found[0][-1]}"

        return self._SPECIAL.sub(escaped, text)

    def code(self, style: Style, text: str) -> str:
        if style.look is StyleKind.BLOCK:
            return f"```{style.detail}\n{defused(text, FENCE)}\n```"
        return f"`` {text.replace('`', f'`{GAP}')} ``" if "`" in text else f"`{text}`"

    def link(self, url: str, label: str) -> str:
        # It shows no link whose label is a URL, and none to an e-mail address.
        if "://" in label or url.lower().startswith("mailto:"):
            return self.escape(PlainText().link(url, label))
        target = url.replace("(", "%28").replace(")", "%29")
        return f"[{self.escape(defused(label, MENTION))}](<{target}>)"

    def wrap(self, look: StyleKind, markup: str) -> str:
        signs = {StyleKind.BOLD: "**", StyleKind.ITALIC: "*", StyleKind.STRUCK: "~~"}
        return between(signs[look], markup) if look in signs else quoted(markup)
