"""A model's Markdown, drawn so that nothing of it is lost and none of it is an escape code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from perdure.cli.render.output import plain

# With HTML on, Rich would drop the `<T>` of `List<T>`.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_FENCE = re.compile(r" *(```|~~~)")
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.stylize("bold")
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """With no frame or margin, so that it can be copied."""
        code = str(self.text).rstrip()
        text = Syntax(code, self.lexer_name, theme="ansi_dark").highlight(code)
        text.rstrip()
        text.no_wrap, text.justify = False, "default"
        yield text


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(plain(text).plain)
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.type == "softbreak":
                token.type = "hardbreak"


@dataclass(frozen=True)
class SafeMarkdown:
    text: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        with console.use_theme(_THEME):
            segments = list(console.render(_Markdown(self.text), options))
        lines = [list(_cleaned(line)) for line in Segment.split_lines(segments)]
        while lines and not lines[0]:
            del lines[0]
        for line in lines:
            yield from (*line, Segment.line())


def _cleaned(line: list[Segment]) -> Iterator[Segment]:
    """Without padding, and without control characters, which `&#13;` could have spelt."""
    while line and not line[-1].text.strip(" "):
        line.pop()
    for number, (text, style, _) in enumerate(line, 1):
        yield Segment(plain(text.rstrip(" ") if number == len(line) else text).plain, style)


def tail(text: str, lines: int) -> str:
    """The end of a long draft, which is all that fits on the screen and is quick to draw."""
    split = text.split("\n")
    fences = [line for line in split[:-lines] if _FENCE.match(line)]
    reopened = fences[-1:] if len(fences) % 2 else []
    return "\n".join([*reopened, "\n".join(split[-lines:])[-200 * lines :]])
