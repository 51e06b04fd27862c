"""Models' and tools' text as HTML that can neither run, load nor hide anything."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

import regex
from linkify_it import LinkifyIt
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_INVISIBLE = regex.compile(
    r"(?![\n\t])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]"
)
_LINKED = re.compile(r"https?://|mailto:", re.IGNORECASE)
_DIFF_LINES = {"+": "added", "-": "removed", "@": "header"}
_LONGEST_MARKDOWN = 200_000

_parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "linkify": True})
_parser.enable(["table", "strikethrough", "linkify"])
# An address needs its scheme, or `notes.md` would be one. It shows as it was written.
_parser.linkify = LinkifyIt(options={"fuzzy_link": False, "fuzzy_email": False})
_parser.normalizeLinkText = lambda link: link  # type: ignore[method-assign]


def readable(text: str) -> str:
    """Escapes control characters, bidirectional overrides and lone surrogates."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def exact(value: object) -> Markup:
    """For what is approved: each invisible character is escaped and marked."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    marked = _INVISIBLE.sub(
        lambda found: f"<mark>{ascii(found[0])[1:-1]}</mark>", str(escape(text))
    )
    return Markup(marked)


def verbatim(text: str) -> Markup:
    """For a form's field, whose value comes back. Only what UTF-8 cannot hold is replaced."""
    return escape(text.encode(errors="replace").decode())


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line, after its kind."""
    for number, line in enumerate(diff.removesuffix("\n").split("\n")):
        yield "header" if number < 2 else _DIFF_LINES.get(line[:1], "same"), line


def markdown(text: str) -> Markup:
    if len(text) > _LONGEST_MARKDOWN:
        return Markup('<p class="plain">{}</p>').format(readable(text))
    tokens = _parser.parse(text)
    top = min((int(t.tag[1]) for t in tokens if t.type == "heading_open"), default=1)
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(int(token.tag[1]) - top + 3, 6)}"  # Below the page's own.
        elif token.type == "table_open":
            token.attrs["tabindex"] = 0  # A wide one scrolls, by keyboard too.
        elif style := token.attrs.pop("style", None):
            token.attrs["class"] = str(style).removeprefix("text-align:")
        token.children = token.children and list(_sanitised(token.children))
    # Last, because an entity such as `&#x202e;` has become its character only now.
    return Markup(readable(_parser.renderer.render(tokens, _parser.options, {})))


def excerpt(text: str, longest: int = 180) -> str:
    """The first words, without their Markdown."""
    words = ""
    for opening, block in pairwise(_parser.parse(text[: 10 * longest])):
        if block.children and opening.tag not in ("th", "td"):
            words += "".join(" " if "break" in t.type else t.content for t in block.children)
            words += " · " if opening.type == "heading_open" else " "
    line = " ".join((words or text[: 10 * longest]).split()).removesuffix(" ·")
    return line if len(line) <= longest else line[: longest - 1].rstrip() + "…"


def _sanitised(inline: list[Token]) -> Iterator[Token]:
    """An image becomes its description, and a link leads out of the inbox or nowhere."""
    is_linked = False
    for token in inline:
        if token.type == "image":
            described = f"[image: {token.content}]" if token.content else "[image]"
            yield Token("text", "", 0, content=described)
        elif token.type == "link_open":
            address = str(token.attrs["href"])
            if is_linked := bool(_LINKED.match(address)):
                token.attrs = {"href": address, "title": address, "rel": "noopener noreferrer"}
                yield token
        elif token.type != "link_close" or is_linked:
            yield token
