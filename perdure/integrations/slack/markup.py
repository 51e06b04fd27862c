"""Slack's mrkdwn."""

import html

from perdure.channels.chat.dialects import (
    FENCE,
    GAP,
    MENTION,
    Dialect,
    between,
    defused,
    quoted,
)
from perdure.channels.chat.spans import Style, StyleKind


class SlackMarkup(Dialect):
    """Writes Slack's mrkdwn, which has no way to escape its own formatting characters."""

    def escape(self, text: str) -> str:
        return html.escape(text, quote=False).replace("`", f"`{GAP}")

    def code(self, style: Style, text: str) -> str:
        if style.look is StyleKind.BLOCK:
            return f"```\n{defused(html.escape(text, quote=False), FENCE)}\n```"
        return self.escape(text) if "`" in text else f"`{self.escape(text)}`"

    def link(self, url: str, label: str) -> str:
        return f"<{self.escape(url)}|{self.escape(defused(label, MENTION))}>"

    def wrap(self, look: StyleKind, markup: str) -> str:
        signs = {StyleKind.BOLD: "*", StyleKind.ITALIC: "_", StyleKind.STRUCK: "~"}
        return between(signs[look], markup) if look in signs else quoted(markup)
