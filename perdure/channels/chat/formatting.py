"""From Markdown to the messages that one service takes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from perdure.channels.base import Undelivered
from perdure.channels.chat import decisions
from perdure.channels.chat.base import Capabilities
from perdure.channels.chat.outbound import Button, OutboundFile, OutboundMessage
from perdure.channels.chat.spans import TextSpan, parse
from perdure.channels.chat.splitting import split

MORE = "…"
MOST_MESSAGES = 4
MOST_CHARACTERS = 100_000
"""Past either limit, the first message is followed by a file with the whole text."""

_FILE_NAME = "message.md"


def compose(
    markdown: str,
    channel: str,
    abilities: Capabilities,
    buttons: Sequence[Button] = (),
    subject: str | None = None,
) -> list[OutboundMessage]:
    """Formats and splits a text into messages. Raises Undelivered if it is too large for a file."""
    shown, commands = decisions.offer(buttons, channel, abilities.buttons)
    # The commands are parsed separately, or a code block that the text leaves open would include
    # them.
    footer = [TextSpan("\n\n"), *parse(commands)] if commands else []
    spans = parse(markdown[:MOST_CHARACTERS])
    is_long = len(markdown) > MOST_CHARACTERS
    pieces = messages([*spans, *footer], abilities)
    texts, files = [] if is_long else list(islice(pieces, MOST_MESSAGES + 1)), []
    if is_long or len(texts) > MOST_MESSAGES:
        notice = TextSpan(f"\n\n{MORE} This is only the start. All of it is in {_FILE_NAME}.")
        texts = [_opening(spans, [notice, *footer], abilities)]
        files = [OutboundMessage(_FILE_NAME, file=_file(markdown, channel, abilities))]
    *earlier, last = texts or [OutboundMessage(MORE)]
    everything = [*earlier, replace(last, buttons=tuple(shown)), *files]
    return [replace(message, subject=subject) for message in everything]


def preview(markdown: str, abilities: Capabilities) -> OutboundMessage:
    """As much of an unfinished answer as one message holds."""
    spans = parse(markdown[: abilities.longest])
    gap = "\n" if spans and spans[-1].is_block else " "
    return (
        _opening(spans, [TextSpan(f"{gap}{MORE}")], abilities) if spans else OutboundMessage(MORE)
    )


def messages(spans: Sequence[TextSpan], abilities: Capabilities) -> Iterator[OutboundMessage]:
    for piece in split(spans, abilities.longest, lambda piece: _fits(piece, abilities)):
        yield abilities.dialect.message(piece)


def _opening(
    spans: Sequence[TextSpan], ending: list[TextSpan], abilities: Capabilities
) -> OutboundMessage:
    pieces = split(spans, abilities.longest, lambda piece: _fits([*piece, *ending], abilities))
    return abilities.dialect.message([*next(pieces, []), *ending])


def _fits(spans: list[TextSpan], abilities: Capabilities) -> bool:
    message = abilities.dialect.message(spans)
    return abilities.dialect.size(message) <= abilities.longest


def _file(markdown: str, channel: str, abilities: Capabilities) -> OutboundFile:
    content = markdown.encode(errors="replace")
    if len(content) > abilities.largest_file:
        raise Undelivered(
            f"The text has {len(content):,} bytes, and {channel} takes a file of "
            f"{abilities.largest_file:,} at most. Send less."
        )
    return OutboundFile(_FILE_NAME, "text/markdown", content)
