"""Turns a reply's Markdown into text that can be read aloud."""

import re

from markdown_it import MarkdownIt
from markdown_it.token import Token

from perdure.extras.voice.limits import LONGEST_SPOKEN

_ADDRESS = re.compile(r"https?://(?:www\.)?([^\s/?#]+)\S*")
_SENTENCES = re.compile(r".*[.!?。\n](?=\s|$)", re.DOTALL)


def spoken_text(markdown: str) -> str:
    """Leaves out blocks of code and all of an address but its host. Empty if it has no word."""
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown[: 10 * LONGEST_SPOKEN])
    lines = ("".join(map(_words, token.children)).strip() for token in tokens if token.children)
    text = _ADDRESS.sub(r"\1", "\n".join(filter(None, lines)))
    if len(text) > LONGEST_SPOKEN:
        whole = _SENTENCES.match(text := text[:LONGEST_SPOKEN])
        text = whole[0].strip() if whole else text
    return text if any(map(str.isalnum, text)) else ""


def _words(token: Token) -> str:
    if token.type in ("softbreak", "hardbreak"):
        return " "
    return token.content if token.type in ("text", "code_inline", "image") else ""
