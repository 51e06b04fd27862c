"""Markdown as a flat list of styled text, which can be cut anywhere and stay well formed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode
from rich.cells import cell_len

from perdure.registry.built_in import built_in

_DEEPEST = 40
_LONGEST_LINK = 400
_WIDEST_TABLE = 48
"""In columns. A wider one would wrap on a phone, so its rows become lists."""

_SAFE_LINK = re.compile(r"https?://[^/\s]|mailto:\S", re.I)
_LANGUAGE = re.compile(r"[\w+#.-]{0,24}", re.A)
_UNSENDABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


class StyleKind(StrEnum):
    BOLD = "strong"
    ITALIC = "em"
    STRUCK = "s"
    LINK = "link"
    CODE = "code"
    BLOCK = "block"
    QUOTE = "quote"


@dataclass(frozen=True)
class Style:
    look: StyleKind
    detail: str = ""
    """A link's URL, or a code block's language."""


Styles = tuple[Style, ...]


@dataclass(frozen=True)
class TextSpan:
    text: str
    styles: Styles = ()
    """The styles from the outermost to the innermost."""

    @property
    def is_block(self) -> bool:
        return _has(self.styles, StyleKind.BLOCK)

    @property
    def is_code(self) -> bool:
        return self.is_block or _has(self.styles, StyleKind.CODE)


_BOLD, _QUOTE = Style(StyleKind.BOLD), Style(StyleKind.QUOTE)


def parse(markdown: str) -> list[TextSpan]:
    source = _sendable(markdown)
    tokens = parser().parse(source)
    if _depth(tokens) >= _DEEPEST - 1:  # The parser drops what is nested more deeply.
        return [TextSpan(source)]
    blocks = _Reader(source.split("\n")).blocks(SyntaxTreeNode(tokens), (), "")
    return [span for span in blocks if span.text]


def lossless_tokens(markdown: str) -> list[Token] | None:
    """The parser's tokens, or None if it would drop some of the text."""
    lines = (source := _sendable(markdown)).split("\n")
    tokens = parser().parse(source)
    tables = (lines[slice(*t.map)] for t in tokens if t.type == "table_open" and t.map)
    is_ragged = any(max(map(_count_cells, rows)) > _count_cells(rows[1]) for rows in tables)
    return None if is_ragged or _depth(tokens) >= _DEEPEST - 1 else tokens


def _sendable(markdown: str) -> str:
    return _UNSENDABLE.sub("\ufffd", re.sub(r"\r\n?", "\n", markdown))


def text_of(spans: Iterable[TextSpan]) -> str:
    return "".join(span.text for span in spans)


@cache
def parser() -> MarkdownIt:
    options = {"html": False, "inline_definitions": True, "maxNesting": _DEEPEST}
    made = MarkdownIt("commonmark", options).enable(["table", "strikethrough"]).disable("entity")
    # Any other link stays as it was written.
    made.validateLink = _is_safe_link  # type: ignore[method-assign]
    return made


def _is_safe_link(url: str) -> bool:
    mentions = filter(None, (service.mention_link for service in built_in("chat").values()))
    return bool(_SAFE_LINK.match(url)) and not any(re.match(each, url, re.I) for each in mentions)


def _depth(tokens: list[Token]) -> int:
    return max((token.level + _depth(token.children or []) for token in tokens), default=0)


@dataclass(frozen=True)
class _Reader:
    lines: list[str]

    def blocks(self, parent: SyntaxTreeNode, styles: Styles, indent: str) -> Iterator[TextSpan]:
        gap = "\n" if indent or parent.type.endswith("_list") else "\n\n"
        before: list[TextSpan] = []
        for node in parent.children:
            spans = [span for span in self._block(node, styles, indent) if span.text]
            if spans and before:
                is_apart = spans[0].is_block or before[-1].is_block
                yield TextSpan(gap, () if is_apart else styles)
            if spans and indent and before and node.type == "paragraph":
                yield TextSpan(indent, styles)
            yield from spans
            before = spans or before

    def _block(self, node: SyntaxTreeNode, styles: Styles, indent: str) -> Iterator[TextSpan]:
        match node.type:
            case "paragraph":
                yield from _inline(node, styles)
            case "heading":
                yield from _inline(node, _with(styles, _BOLD))
            case "fence" | "code_block":
                language = node.info.strip()
                if not _LANGUAGE.fullmatch(language):
                    yield TextSpan(f"{language}\n")
                    language = ""
                yield _code_block(node.content.removesuffix("\n"), language)
            case "blockquote":
                if indent:
                    yield TextSpan("\n" if node.previous_sibling is None else "")
                yield from self.blocks(node, _with(styles, _QUOTE), indent)
            case "list_item":
                inside = list(self.blocks(node, styles, f"{indent}   "))
                marker = f"{node.info}{node.markup}" if node.info else "•"
                yield TextSpan(f"{indent}{marker} ", styles)
                yield from [TextSpan("\n"), *inside] if inside and inside[0].is_block else inside
            case "table":
                yield from self._table(node, styles)
            case "hr":
                yield TextSpan("———", styles)
            case "definition":
                yield TextSpan("\n".join(self._source(node)), styles)
            case _:
                yield from self.blocks(node, styles, indent)

    def _table(self, table: SyntaxTreeNode, styles: Styles) -> Iterator[TextSpan]:
        rows = [
            [list(_inline(cell, styles)) for cell in row.children]
            for section in table.children
            for row in section.children
        ]
        head, source = rows[0], self._source(table)
        if any(_count_cells(line) > len(head) for line in source):
            yield _code_block("\n".join(source))  # The parser drops a cell that has no heading.
            return
        texts = [[text_of(cell) for cell in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
        has_links = any(
            _has(s.styles, StyleKind.LINK) for row in rows for cell in row for s in cell
        )
        if not has_links and sum(widths) + 2 * len(widths) <= _WIDEST_TABLE:
            texts.insert(1, ["-" * width for width in widths])
            yield _code_block("\n".join(_aligned(row, widths) for row in texts))
            return
        blank: list[list[TextSpan]] = [[] for _ in head]
        for index, row in enumerate(rows[1:] or [blank]):
            for column, (name, cell) in enumerate(zip(head, row, strict=True)):
                yield TextSpan("\n" if column else "\n\n" if index else "", styles)
                yield from (
                    s if s.is_code else TextSpan(s.text, _with(s.styles, _BOLD)) for s in name
                )
                yield from [TextSpan(": " if text_of(name) else "", styles), *cell]

    def _source(self, node: SyntaxTreeNode) -> list[str]:
        return self.lines[slice(*node.map)] if node.map else []


def _inline(parent: SyntaxTreeNode, styles: Styles) -> Iterator[TextSpan]:
    for node in parent.children:
        match node.type:
            case "softbreak" | "hardbreak":
                yield TextSpan("\n", styles)
            case "strong" | "em" | "s":
                yield from _inline(node, _with(styles, Style(StyleKind(node.type))))
            case "link" | "image":
                yield from _link(node, styles)
            case "code_inline" if not _has(styles, StyleKind.LINK):
                # Telegram lets code be inside nothing but a quote.
                quoted = (_QUOTE,) if _QUOTE in styles else ()
                yield TextSpan(node.content, (*quoted, Style(StyleKind.CODE)))
            case "inline":
                yield from _inline(node, styles)
            case _:
                yield TextSpan(node.content, styles)


def _link(node: SyntaxTreeNode, styles: Styles) -> Iterator[TextSpan]:
    """An image becomes a link too, since showing it would fetch a URL that a model chose."""
    url = str(node.attrs.get("href") or node.attrs.get("src") or "")
    if url and len(url) <= _LONGEST_LINK and not _has(styles, StyleKind.LINK):
        linked = (*styles, Style(StyleKind.LINK, url))
        label = text_of(_inline(node, linked))
        yield TextSpan(label.replace("\n", " ") if label.strip() else url, linked)
    else:
        yield from _inline(node, styles)
        yield TextSpan(f" ({url})" if url and node.markup != "autolink" else "", styles)
    if title := node.attrs.get("title"):
        yield TextSpan(f" ({title})", styles)


def _code_block(text: str, language: str = "") -> TextSpan:
    return TextSpan(text, (Style(StyleKind.BLOCK, language),))


def _count_cells(line: str) -> int:
    return len(escapedSplit(line.lstrip("> \t").rstrip().removeprefix("|").removesuffix("|")))


def _aligned(row: list[str], widths: list[int]) -> str:
    cells = (text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
    return "  ".join(cells).rstrip()


def _with(styles: Styles, style: Style) -> Styles:
    return styles if style in styles or _has(styles, StyleKind.LINK) else (*styles, style)


def _has(styles: Styles, look: StyleKind) -> bool:
    return any(style.look is look for style in styles)
