"""Reads tool calls that a model wrote as text, as it does when its server does not parse them."""

import ast
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from perdure.core import python_source
from perdure.core.messages import JsonObject
from perdure.providers.base import ModelRequest

_MARKERS = (
    "<tool_call>",
    "<tool_calls>",
    "<tool>",
    "<tools>",
    "<function_call>",
    "<function_calls>",
    "<minimax:tool_call>",
    "[TOOL_CALLS]",
    "<|python_tag|>",
)
_STARTS = (*_MARKERS, "<function=", "<invoke ", '{"name"', '[{"name"', "{'name'")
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
    rf"(?:^|(?<=[.!]))[ \t]{{0,3}}(?:(?:{'|'.join(map(re.escape, _MARKERS))})\s*"
    r"(?:[{\[]|<function=|<invoke |[\w.-]+\s*(?:\{|\[ARGS|<arg_key>|</tool_call>)|\Z)"
    r'|<function=[\w.-]+>|<invoke name=")',
    re.MULTILINE,
)
_JSON_START = re.compile(
    rf'^[ \t]{{0,3}}(?:\[\s*)?\{{\s*(?:"type": *"function",\s*)?(?:"function": *\{{\s*)?'
    rf'["\']name["\']: *["\']{_NAME}["\'],\s*["\'](?:arguments|parameters)["\']',
    re.MULTILINE,
)
_FENCED = re.compile(r"^[ \t]*(```|~~~)[^\n]*\n(.*?)(?:^[ \t]*\1|\Z)", re.DOTALL | re.MULTILINE)
_PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|[{}]""")
_LONGEST_PYTHON = 20_000
_MOST_CALLS = 100
_MAY_HOLD_CALL = re.compile(r"arguments|parameter|function=|invoke|tool_call|TOOL_CALLS")
_NOT_A_LETTER = re.compile(r"[\W_]+")
_JSON = json.JSONDecoder(strict=False)  # Models put real line ends into strings.


@dataclass(frozen=True)
class TextCall:
    name: str
    arguments: Any
    text: str = field(compare=False)
    """As it was written, without the tags around it."""


@dataclass(frozen=True)
class TextCalls:
    """Calls that stand together in a reply."""

    calls: list[TextCall]
    writes_on: bool
    """The model kept writing after the calls without waiting for a result, or repeated one."""


def calls_to_run(text: str, request: ModelRequest) -> list[TextCall]:
    """The calls that a reply consists of. One that had to make a call need only open with it.

    A call does not count if it follows prose, stands in a code block, or was copied from the
    model's input.
    """
    start, found = _own_calls(text, request)
    if found is None or text[:start].strip() or (found.writes_on and not request.requires_call):
        return []
    return (
        []
        if request.may_quote_call and text.lstrip().startswith(("{", "[{", "[\n", "[ "))
        else found.calls
    )


def writes_on_after_call(text: str, request: ModelRequest) -> bool:
    """Whether the rest of a reply that starts like this is not worth waiting for."""
    start, found = _own_calls(text, request)
    return bool(found and found.writes_on and (request.requires_call or not text[:start].strip()))


def has_unparsed_call(text: str, request: ModelRequest) -> bool:
    """Whether a reply that made no call holds one which it seems to have meant, and not quoted."""
    names = {tool.name for tool in request.tools}
    if (start := _start_of_call(text, names)) is not None:
        found = _read_calls(text, start, names)
        first = found.calls[0].text if found else text[start : start + 200]
        return not (text[:start].strip() and _is_copied(first, request))
    return False


def is_only_code(text: str) -> bool:
    return not _FENCED.sub("", text).strip()


def has_fenced_call(text: str, request: ModelRequest) -> bool:
    """Whether a reply shows a call of the model's own making in a code block."""
    asked = replace(request, may_quote_call=False)
    return any(calls_to_run(block[2], asked) for block in _FENCED.finditer(text))


def may_be_call(start: str) -> bool:
    """Whether a text that starts like this could open with a call."""
    packed = "".join(start[:200].split())
    return any(each.startswith(packed) or packed.startswith(each.strip()) for each in _STARTS)


def _own_calls(text: str, request: ModelRequest) -> tuple[int | None, TextCalls | None]:
    """The first calls in a text, unless one is copied, and where they start."""
    names = {tool.name for tool in request.tools}
    start = _start_of_call(text, names) if names else None
    found = None if start is None else _read_calls(text, start, names)
    is_copied = found is not None and any(_is_copied(call.text, request) for call in found.calls)
    return start, None if is_copied else found


def _start_of_call(text: str, names: Collection[str]) -> int | None:
    """Where the first call outside code blocks starts. Untagged JSON must name one of the tools."""
    prose = _FENCED.sub(lambda block: "-" * len(block[0]), text)
    untagged = (found for found in _JSON_START.finditer(prose) if found[1] in names)
    starts = [next(untagged, None), _TAGGED_START.search(prose)]
    return min((found.start() for found in starts if found), default=None)


def _read_calls(text: str, start: int, names: Collection[str]) -> TextCalls | None:
    """The calls from `start` on, or None if one cannot be read or is inside a sentence."""
    calls: list[TextCall] = []
    position = end = _skip(text, start)
    is_repeated = False
    while position < len(text):
        try:
            found, end = _read_one(text, position)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            is_prose = _start_of_call(text[end:].removeprefix("</tool_call>"), names) is None
            if calls and is_prose and "\n" in text[end:position]:
                break
            return None
        new = [TextCall(name, arguments, text[position:end]) for name, arguments in found]
        if new and new == calls[-len(new) :]:
            is_repeated = True
        else:
            calls += new
        position = _skip(text, end)
        if len(calls) > _MOST_CALLS:
            return None
    return TextCalls(calls, is_repeated or position < len(text)) if calls else None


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
    decode = _python_dict if text.startswith("{'", position) else _JSON.raw_decode
    value, end = decode(text, position)
    return [_named(each) for each in (value if isinstance(value, list) else [value])], end


def _python_dict(text: str, position: int) -> tuple[Any, int]:
    """Reads a call that is written as a Python dict.

    Some chat templates show the tools as Python prints them, and the model follows that.
    """
    depth = 0
    for token in _PYTHON_TOKEN.finditer(text, position, position + _LONGEST_PYTHON):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            match python_source.parse(text[position : token.end()]).body:
                case [ast.Expr(expression)]:
                    return json.loads(json.dumps(ast.literal_eval(expression))), token.end()
    raise ValueError("It has no end.")


def _pairs(pattern: re.Pattern[str], text: str) -> JsonObject:
    """Reads tagged arguments as text. The tool's schema converts them later."""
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


def _is_copied(call: str, request: ModelRequest) -> bool:
    """Whether a stretch of the input has the same letters and digits, in any order.

    Quoting changes spaces and escapes, and may sort the keys.
    """
    letters = _NOT_A_LETTER.sub("", call)
    inputs = (each.text for each in request.messages if each.role != "assistant")
    candidates = (_NOT_A_LETTER.sub("", text) for text in inputs if _MAY_HOLD_CALL.search(text))
    return any(_has_anagram(text, letters) for text in candidates)


def _has_anagram(text: str, letters: str) -> bool:
    """Whether a stretch of the text is an anagram. A running sum of hashes finds the candidates."""
    size, total = len(letters), sum(map(hash, letters))
    sums = [0, *accumulate(map(hash, text))]
    starts = (n for n in range(len(text) - size + 1) if sums[n + size] - sums[n] == total)
    return any(sorted(text[start : start + size]) == sorted(letters) for start in starts)
