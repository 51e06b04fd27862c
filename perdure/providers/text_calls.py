"""Reads tool calls that a model wrote as text, as it does when its server does not parse them."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from perdure.core.messages import JsonObject, Message, ToolSpec

_MARKERS = (
    "<tool_call>",
    "<tool_calls>",
    "<function_call>",
    "<function_calls>",
    "<minimax:tool_call>",
    "[TOOL_CALLS]",
    "<|python_tag|>",
)
_STARTS = (*_MARKERS, "<function=", "<invoke ", '{"name"', '[{"name"')
_BETWEEN_CALLS = re.compile(
    "(?:[\\s;,]|"
    + "|".join(re.escape(tag) for each in _MARKERS for tag in (each, each.replace("<", "</")))
    + ")*"
)
_NAME = r"([\w.-]{1,100})"
_XML_CALL = re.compile(
    rf'<(?:function=|invoke name="){_NAME}"?>(.*?)</(?:function|invoke)>', re.DOTALL
)
_XML_ARGUMENT = re.compile(
    rf'\s*<parameter(?:=| name="){_NAME}"?>\n?(.*?)\n?</parameter>\s*', re.DOTALL
)
_KEYED_CALL = re.compile(rf"(?<=<tool_call>){_NAME}(.*?)</tool_call>", re.DOTALL)
_KEYED_ARGUMENT = re.compile(
    rf"\s*<arg_key>{_NAME}</arg_key>\s*<arg_value>(.*?)</arg_value>\s*", re.DOTALL
)
_NAME_THEN_JSON = re.compile(rf"(?<=\[TOOL_CALLS\]){_NAME}(?:\[ARGS\])?(?=\{{)")
_TAGGED_START = re.compile(
    rf"(?:^|(?<=[.:!] )|(?<=[.:!]))[ \t]*(?:(?:{'|'.join(map(re.escape, _MARKERS))})\s*"
    r'(?:[{\[<]|[\w.-]+\s*[{\[<]|\Z)|<function=[\w.-]+>|<invoke name=")',
    re.MULTILINE,
)
_JSON_START = re.compile(
    rf'^[ \t]*\[?\s{{0,20}}\{{\s*(?:"type": *"function",\s*)?(?:"function": *\{{\s*)?'
    rf'["\']name["\']: *["\']{_NAME}["\'],\s*["\'](?:arguments|parameters)["\']',
    re.MULTILINE,
)
_FENCED = re.compile(r"^[ \t]*(```|~~~)[^\n]*\n(.*?)(?:^[ \t]*\1|\Z)", re.DOTALL | re.MULTILINE)
_NOT_A_LETTER = re.compile(r"[\W_]+")
_JSON = json.JSONDecoder(strict=False)  # Models put real line ends into strings.


@dataclass(frozen=True)
class TextCall:
    name: str
    arguments: Any
    text: str
    """As it was written, without the tags around it."""


def calls_in(text: str, tools: Sequence[ToolSpec], history: Sequence[Message]) -> list[TextCall]:
    """The calls of a reply that consists of nothing else, and that copies none from its input."""
    try:
        calls = list(_read_calls(text, {tool.name for tool in tools}))
    except (ValueError, RecursionError):
        return []
    return [] if any(_is_copied(call.text, history) for call in calls) else calls


def has_unread_call(text: str, tools: Sequence[ToolSpec], history: Sequence[Message]) -> bool:
    """Whether a reply that made no call holds one which it seems to have meant, and not quoted."""
    names = {tool.name for tool in tools}
    prose = _FENCED.sub("", text)
    if (start := _start_of_call(prose, names)) is not None:
        return not (prose[:start].strip() and _is_copied(_first_call(prose[start:]), history))
    blocks = [block[2] for block in _FENCED.finditer(text)]
    return not prose.strip() and any(_start_of_call(each, names) is not None for each in blocks)


def has_fenced_call(text: str, tools: Sequence[ToolSpec], history: Sequence[Message]) -> bool:
    """Whether a reply shows a call of the model's own making in a code block."""
    return any(calls_in(block[2], tools, history) for block in _FENCED.finditer(text))


def may_be_call(start: str) -> bool:
    """Whether a text that starts like this could be nothing but calls."""
    packed = "".join(start[:200].split())
    return any(each.startswith(packed) or packed.startswith(each.strip()) for each in _STARTS)


def _start_of_call(text: str, names: Collection[str]) -> int | None:
    starts = [found.start() for found in _JSON_START.finditer(text) if found[1] in names]
    if tagged := _TAGGED_START.search(text):
        starts.append(tagged.start())
    return min(starts, default=None)


def _first_call(text: str) -> str:
    """Enough of the call at the start of the text to find it elsewhere."""
    with suppress(ValueError, RecursionError, StopIteration):
        return next(_read_calls(text, None)).text
    return text[:200]


def _read_calls(text: str, names: Collection[str] | None) -> Iterator[TextCall]:
    """Raises ValueError at anything that is no call. Untagged JSON must name one of the tools."""
    position = _skip(text, 0)
    is_tagged = not text.lstrip().startswith(("{", "[")) or text.lstrip().startswith(_MARKERS)
    while position < len(text):
        found, end = _read_one(text, position)
        for name, arguments in found:
            if not (is_tagged or names is None or name in names):
                raise ValueError("It is data.")
            yield TextCall(name, arguments, text[position:end])
        position = _skip(text, end)


def _skip(text: str, position: int) -> int:
    between = _BETWEEN_CALLS.match(text, position)
    return between.end() if between else position


def _read_one(text: str, position: int) -> tuple[list[tuple[str, Any]], int]:
    """The names and arguments of the call, or the list of calls, at a position, and its end."""
    if call := _XML_CALL.match(text, position):
        is_json = call[2].lstrip().startswith("{")
        arguments = _JSON.decode(call[2]) if is_json else _pairs(_XML_ARGUMENT, call[2])
        return [(call[1], arguments)], call.end()
    if call := _KEYED_CALL.match(text, position):
        return [(call[1], _pairs(_KEYED_ARGUMENT, call[2]))], call.end()
    if call := _NAME_THEN_JSON.match(text, position):
        arguments, end = _JSON.raw_decode(text, call.end())
        return [(call[1], arguments)], end
    value, end = _JSON.raw_decode(text, position)
    return [_named(each) for each in (value if isinstance(value, list) else [value])], end


def _pairs(pattern: re.Pattern[str], text: str) -> JsonObject:
    """Every value is text here. The tool's schema says later what it stands for."""
    pairs, position = {}, 0
    while pair := pattern.match(text, position):
        pairs[pair[1]], position = pair[2], pair.end()
    if text[position:].strip():
        raise ValueError("It is no argument.")
    return pairs


def _named(value: Any) -> tuple[str, Any]:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        for key in ("arguments", "parameters"):
            if value.keys() - {"id", "type"} == {"name", key}:
                return value["name"], value[key]
    raise ValueError("It is no call.")


def _is_copied(call: str, history: Sequence[Message]) -> bool:
    """Only letters and digits are compared, because quoting changes spaces and escapes."""
    letters = _NOT_A_LETTER.sub("", call)
    inputs = (message.text for message in history if message.role != "assistant")
    return any(letters in _NOT_A_LETTER.sub("", text) for text in inputs)
