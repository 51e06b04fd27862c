"""A message as Slack takes it: text, sections and buttons."""

import html
import re

from perdure.channels.chat.base import MarkupRefused
from perdure.channels.chat.outbound import OutboundMessage
from perdure.integrations.slack.api import Json

LONGEST_SECTION = 3000


def content_of(message: OutboundMessage) -> Json:
    """A message's API fields.

    With blocks, `text` is only what a notification shows. An empty list removes old blocks.
    """
    if message.markup is not None and re.search("<[!@]", message.markup):
        raise MarkupRefused("The message would notify someone.")
    needs_blocks = message.markup is None or message.buttons
    return {
        "text": message.markup or html.escape(message.plain[:500], quote=False),
        "blocks": blocks_of(message) if needs_blocks else [],
        "parse": "none",
        "link_names": False,
    }


def blocks_of(message: OutboundMessage) -> list[Json]:
    if message.markup is None:
        escaped = html.escape(message.plain, quote=False)
        # Escaping can pass a section's limit. No cut may fall inside an `&amp;`.
        pieces = re.findall(rf".{{1,{LONGEST_SECTION}}}(?!\w{{0,3}};)|.", escaped, re.DOTALL)
        texts = [{"type": "plain_text", "text": piece, "emoji": False} for piece in pieces]
    else:
        texts = [{"type": "mrkdwn", "text": message.markup, "verbatim": True}]
    blocks: list[Json] = [{"type": "section", "text": text, "expand": True} for text in texts]
    buttons = [
        {
            "type": "button",
            "action_id": f"button{number}",
            "text": {"type": "plain_text", "text": button.label[:75]},
            "value": button.data,
        }
        for number, button in enumerate(message.buttons)
    ]
    return [*blocks, {"type": "actions", "elements": buttons}] if buttons else blocks
