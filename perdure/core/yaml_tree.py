"""Turns YAML text into a tree that remembers positions, within limits on depth and size."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from perdure.core.problems import InvalidFile, Problem, shown

DEEPEST = 50
MOST_VALUES = 100_000
MOST_CHARACTERS = 4 * 1024 * 1024

Position = tuple[int, int]

_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"], None),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
# Only what JSON calls a number, so `6:30`, `007`, `no` and dates stay the text that they look like.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_COLON = re.compile(r"\s*:")
_PLACEHOLDER = re.compile(r"\{[\w.-]+\}")
_CURLY = "\u201c\u201d\u201e\u2018"
_CURLY_QUOTED = re.compile("[\u201c-\u201e][^\u201c-\u201e]*[\u201c\u201d]|\u2018[^\u2018]*\u2019")
_STANDARD_TAG = re.compile(r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq)|!")
_KEY_AND_VALUE = re.compile(r"\s*(?:- +)*(?:[\w./-]+: +)?(.*)")
_NO_BREAK_SPACE = re.compile(r"[ -]*(?:[\w./][\w./-]*:)?\xa0")


@dataclass
class Node:
    position: Position
    value: Any
    """A scalar, a list of nodes, or a dict of nodes."""
    spelling: str | None = None
    """How a number or a boolean was written, for a field that wants text."""
    key_position: Position | None = None
    depth: int = 0

    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data() for node in self.value]
        return self.value


@dataclass
class Tree:
    root: Node
    problems: list[Problem] = field(default_factory=list)
    """Mistakes that did not stop the reading, such as a key given twice."""
    warnings: list[Problem] = field(default_factory=list)


def parse_tree(text: str, file: Path) -> Tree:
    """Raises InvalidFile if the text cannot be read to its end."""
    builder = _Builder(text, file)
    try:
        return builder.build()
    except MarkedYAMLError as error:
        builder.stop(*_syntax_error(error, text.split("\n")))
    except ReaderError as error:
        before = text[: error.position].split("\n")
        cause = f"The control character U+{error.character:04X} is not allowed in YAML."
        builder.stop((len(before), len(before[-1]) + 1), cause, "Remove it.")
    except (ValueError, OverflowError, AssertionError):
        # ruamel.yaml lets these through for `"\UFFFFFFFF"` and for `%YAML 1.9`.
        cause = "An escape or a directive from here on is not valid."
        builder.stop(builder.reached, cause, "Put text with backslashes in single quotes.")


class _Builder:
    """Works from the parser's events, so that a limit stops the reading as soon as it is passed."""

    def __init__(self, text: str, file: Path) -> None:
        self.text = text
        self.file = file
        self.events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self.tree = Tree(Node((1, 1), None))
        self.anchors: dict[str, tuple[Node, int, int]] = {}
        self.values = self.characters = 0
        self.reached = (1, 1)

    def build(self) -> Tree:
        for event in self.events:
            if isinstance(event, events.DocumentStartEvent):
                node = self.node(next(self.events), 1)
                if self.tree.root.value is None:
                    self.tree.root = node
                elif node.value is not None:
                    cause = "A second YAML document starts here."
                    self.stop(_at(event.start_mark), cause, "Give each document its own file.")
        return self.tree

    def stop(self, position: Position, cause: str, fix: str) -> NoReturn:
        self.note(position, cause, fix)
        raise InvalidFile(self.tree.problems) from None

    def note(self, position: Position, cause: str, fix: str) -> None:
        self.tree.problems.append(Problem(self.file, *position, cause, fix))

    def node(self, event: Any, level: int) -> Node:
        self.reached = position = _at(event.start_mark)
        if isinstance(event, events.AliasEvent):
            return self.alias(event.anchor, position, level)
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            self.note(position, "A value that starts with `!` is a YAML tag.", "Put it in quotes.")
        values, characters = self.values, self.characters
        if isinstance(event, events.ScalarEvent):
            self.count(position, level - 1, 1, len(event.value))
            node = self.scalar(event)
        else:
            self.count(position, level, 1, 0)
            is_mapping = isinstance(event, events.MappingStartEvent)
            node = (
                self.mapping(position, level, event) if is_mapping else self.list(position, level)
            )
        if event.anchor:
            self.anchors[event.anchor] = node, self.values - values, self.characters - characters
        return node

    def count(self, position: Position, level: int, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if level > DEEPEST:
            self.stop(position, f"This is nested over {DEEPEST} levels deep.", "Flatten it.")
        if self.values > MOST_VALUES or self.characters > MOST_CHARACTERS:
            cause = f"With aliases expanded, the file is over {MOST_VALUES:,} values or 4 MB."
            self.stop(position, cause, "Use fewer aliases, and keep bulky data in other files.")

    def alias(self, name: str, position: Position, level: int) -> Node:
        if name not in self.anchors:
            cause = f"YAML reads {shown('*' + name)} as an alias, and no such anchor ends above it."
            self.stop(position, cause, "If it is text, put the whole value in quotes.")
        node, values, characters = self.anchors[name]
        self.count(position, level - 1 + node.depth, values, characters)
        return node

    def scalar(self, event: Any) -> Node:
        position, text = _at(event.start_mark), event.value
        if event.style or (event.tag or "").endswith(":str"):
            # JSON spells an emoji as two escapes, which the parser leaves as two halves.
            whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            return Node(position, whole)
        if _CURLY_QUOTED.fullmatch(text):
            self.note(position, "These are curly quotes.", "Use straight quotes: \" or '.")
            return Node(position, text[1:-1])
        end = event.end_mark.index
        if re.match(r" #[^\s#]", self.text[end : end + 3]):
            cause = "YAML reads the rest of this line, from `#`, as a comment."
            fix = "If it belongs to the value, put the value in quotes."
            line, column = _at(event.end_mark)
            self.tree.warnings.append(Problem(self.file, line, column + 1, cause, fix))
        if text in _WORDS:
            return Node(position, _WORDS[text], None if _WORDS[text] is None else text)
        if _NUMBER.fullmatch(text) and math.isfinite(number := json.loads(text)):
            return Node(position, number, text)
        return Node(position, text)

    def list(self, position: Position, level: int) -> Node:
        items = []
        while not isinstance(event := next(self.events), events.SequenceEndEvent):
            items.append(self.node(event, level + 1))
        return Node(position, items, depth=1 + max((item.depth for item in items), default=0))

    def mapping(self, position: Position, level: int, start: Any) -> Node:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        while not isinstance(event := next(self.events), events.MappingEndEvent):
            key = self.node(event, level + 1)
            if key.depth or self.text.startswith("{{", start.start_mark.index):
                self.stop(position, "YAML reads these braces as a mapping.", "Put them in quotes.")
            name = event.value if key.value is None and hasattr(event, "value") else key.value
            name = key.spelling or str(name)
            node = self.node(next(self.events), level + 1)
            if start.flow_style and own and not _COLON.match(self.text, event.end_mark.index):
                self.after_comma(next(reversed(own.values())), key, name)
            elif name == "<<" and not getattr(event, "style", None):
                merged = {**self.merge(node), **merged}
            elif first := own.get(name):
                line, _ = first.key_position or first.position
                cause = f"The key {shown(name)} is given twice: here and on line {line}."
                self.note(key.position, cause, "Keep one, or join them.")
            else:
                own[name] = replace(node, key_position=key.position)
        # An unquoted `{param.title}` is a mapping to YAML, but nobody means it as one.
        if found := _PLACEHOLDER.fullmatch(self.text, start.start_mark.index, event.end_mark.index):
            return Node(position, found[0])
        items = {**merged, **own}
        return Node(position, items, depth=1 + max((n.depth for n in items.values()), default=0))

    def after_comma(self, before: Node, key: Node, text: str) -> None:
        """Handles a comma in a value in braces.

        YAML reads `tokens: 50,000` as 50 and a key `000`.
        """
        head = before.spelling or before.value
        if isinstance(head, str) and re.fullmatch(r"\$?[0-9,]+,[0-9.]+", f"{head},{text}"):
            before.value, before.spelling = f"{head},{text}", None
        else:
            cause = f"A comma ends a value in braces, so {shown(text)} is a key with no value."
            fix = (
                "Put the value before it in quotes, or give this key a colon, a space and a value."
            )
            self.note(key.position, cause, fix)

    def merge(self, node: Node) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        for source in node.value if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                self.stop(source.position, "`<<` merges mappings only.", "Write `<<: *anchor`.")
            merged = {**source.value, **merged}
        return merged


def _at(mark: Any) -> Position:
    return mark.line + 1, mark.column + 1


def _syntax_error(error: MarkedYAMLError, lines: list[str]) -> tuple[Position, str, str]:
    """The parser's complaint, as the mistake that usually lies behind it."""
    problem, context = error.problem or "", error.context or ""
    row, column = position = _at(error.problem_mark or error.context_mark)
    opened = _at(error.context_mark) if error.context_mark else position
    line = lines[min(row, len(lines)) - 1]
    if "'\\t'" in problem or "\t" in line[: len(line) - len(line.lstrip())]:
        return position, "YAML does not allow a tab here.", "Use spaces."
    for number, above in enumerate(lines[:row], 1):
        if found := _NO_BREAK_SPACE.match(above):
            return (number, found.end()), "This is a non-breaking space.", "Use an ordinary one."
        if above.startswith("```"):
            return (number, 1), "This is a Markdown code fence.", "Remove it and its closing one."
    if "escape" in problem:
        cause = "In double quotes, a backslash starts an escape."
        return position, cause, "Use single quotes, or write `\\\\`."
    if "quoted scalar" in context:
        return opened, "This quote is never closed.", "Add the closing quote."
    if "simple key" in context:
        return opened, "This line has no `key: value`.", "Add the colon and a space, or indent it."
    if any(quote in line for quote in _CURLY):
        return position, "YAML does not take curly quotes as quotes.", "Use straight ones: \" or '."
    if "flow" in context:
        cause = f"The bracket on line {opened[0]} is not closed, or a value in it needs quotes."
        return position, cause, "Close it, and quote each value that has one of `{ } [ ] , *`."
    found = _KEY_AND_VALUE.fullmatch(line.rstrip())
    if found and column > found.start(1) > len(line) - len(line.lstrip()):
        value, start = found[1], (row, found.start(1) + 1)
        quoted = "'" + value.replace("'", "''") + "'"
        fix = f"Put the whole value in quotes: {quoted}" if len(value) < 80 else "Put it in quotes."
        if value.startswith(tuple("*&{[@`%\"'|>")):
            return start, f"YAML gives the {value[0]} that starts this value a meaning.", fix
        if "mapping values" in problem and (": " in value or value.endswith(":")):
            return position, "YAML reads this colon as the end of a key.", fix
    fix = "Line it up with the keys beside it, and check the line above for a missing colon."
    return position, "This line does not fit the YAML above it.", fix
