"""From Markdown to the messages that one service takes."""

import math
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
_LONGEST_CAPTION = 1000


def compose(
    markdown: str,
    channel: str,
    abilities: Capabilities,
    buttons: Sequence[Button] = (),
    subject: str | None = None,
    files: Sequence[OutboundFile] = (),
) -> list[OutboundMessage]:
    """Makes the messages for a text and its files. Raises Undelivered if either is too large."""
    if why := next(filter(None, refusals(files, channel, abilities)), None):
        raise Undelivered(why)
    has_text = markdown.strip() or buttons or not files
    texts = _texts(markdown, channel, abilities, buttons) if has_text else []
    return [replace(each, subject=subject) for each in _with_files(texts, files, abilities)]


def refusals(files: Sequence[OutboundFile], channel: str, abilities: Capabilities) -> Iterator[str]:
    """Yields for each file why the service would not take it, or else the empty string."""
    room, limit = abilities.largest_file, megabytes(abilities.largest_file)
    for file in files:
        if not (size := len(file.content)):
            yield f"{file.name} is empty."
        elif size > abilities.largest_file:
            yield f"{file.name} has {megabytes(size)}, which is over {channel}'s limit of {limit}."
        elif size > room:
            yield f"{file.name} does not fit: {channel}'s limit is {limit} for all files together."
        else:
            room -= size * abilities.attaches
            yield ""


def megabytes(size: int) -> str:
    """Rounds up, so that a file that is just over a limit does not look equal to it."""
    if size % 2**20 == 0:
        return f"{size // 2**20} MB"
    if size % 10**6 == 0:
        return f"{size // 10**6} MB"
    return f"{math.ceil(size / 10**5) / 10} MB"


def _with_files(
    texts: list[OutboundMessage], files: Sequence[OutboundFile], abilities: Capabilities
) -> list[OutboundMessage]:
    if not files:
        return texts
    if abilities.attaches:
        first, *rest = texts or [OutboundMessage("")]
        return [replace(first, file=files[0], more_files=tuple(files[1:])), *rest]
    match texts, files:
        case [text], [file] if not (text.buttons or file.is_voice):
            if abilities.dialect.size(text) <= _LONGEST_CAPTION:
                return [replace(text, file=file)]
    return [*texts, *(OutboundMessage("", file=file) for file in files)]


def _texts(
    markdown: str, channel: str, abilities: Capabilities, buttons: Sequence[Button]
) -> list[OutboundMessage]:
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
    elif len(texts) == 1:
        texts = [abilities.dialect.whole(texts[0], [markdown, commands])]
    *earlier, last = texts or [OutboundMessage(MORE)]
    return [*earlier, replace(last, buttons=tuple(shown)), *files]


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
