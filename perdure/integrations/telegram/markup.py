"""Telegram's subset of HTML."""

from perdure.channels.chat.dialects import MENTION, InlineHtml, utf16_length


class TelegramHtml(InlineHtml):
    # Telegram finds mentions in any text that is not marked as code.
    mentions_in_plain_text = MENTION

    def length(self, text: str) -> int:
        return utf16_length(text)
