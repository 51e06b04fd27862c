"""Has a small model make each step of a job as one JSON object, which the server enforces.

Left to itself, such a model writes its calls as prose, or calls before it has thought. With a
schema, it must first say what it knows, and can then only make a well-formed call.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import httpx2

from perdure.config.settings import Settings
from perdure.core.data_markers import as_data
from perdure.core.errors import PerdureError
from perdure.core.messages import JsonObject, Message, Reasoning, Text, ToolResult, ToolSpec
from perdure.providers.base import (
    ErrorClass,
    ModelReply,
    ModelRequest,
    Provider,
    ProviderError,
    ReplyDefect,
    StopReason,
    UnusableReply,
)
from perdure.providers.connections import plain_client
from perdure.providers.profiles import Endpoint, ProviderProfile
from perdure.providers.reply_validation import tool_call

SMALL_MODEL = 4_000_000_000
"""A model with fewer parameters is small. Larger ones do well with their trained format."""

_SETTINGS = ("integer", "number", "boolean")
_MAY_REPEAT = ("finish", "process", "read_file", "search_files", "write_file")
"""Repeating one of these does no harm, so a note in its result is enough."""
_BROKEN_JSON = "is not valid JSON"
_LONGEST_THOUGHT = 500
_LOOKUP_SECONDS = 5
_REMEMBERED_SECONDS = 300

_FORMAT = (
    'Each of your replies is one JSON object: "thought" (one or two sentences: the facts that you '
    'know so far, and what is left to do), then the "name" and the "arguments" of one tool call. '
    "When the task is done, or nothing needs doing, call finish with the report."
)
_NEXT = "That call has been made. If the task is done now, call finish. If not, make the next call."
_REPEATED = "You made this same call before, with the same result. Use it, and take the next step."

_is_small: dict[tuple[str, str], tuple[float, bool]] = {}
"""Whether a model is small and when its server said so, by server and model."""


class StructuredCalls:
    """Wraps a provider so that a small model replies with JSON that fits a schema.

    `is_wanted` is the model's setting. With None, the model's size decides.
    """

    def __init__(
        self,
        inner: Provider,
        model: str,
        profile: ProviderProfile,
        settings: Settings,
        is_wanted: bool | None,
    ) -> None:
        self._inner, self._model, self._is_wanted = inner, model, is_wanted
        self._profile, self._settings = profile, settings

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        if not (request.task and await self._applies()):
            return await self._inner.complete(request, on_text)
        try:
            reply = await self._inner.complete(_rewritten(request), lambda _: None)
        except ProviderError as error:
            # The server may be unable to turn a tool's schema into a grammar, so try without one.
            if error.kind is not ErrorClass.FATAL or error.maybe_billed:
                raise
            return await self._inner.complete(request, on_text)
        reply = _with_call(reply)
        if _repeats_last_call(reply.message, request.messages):
            raise UnusableReply(ReplyDefect.SAME_CALL, reply.usage)
        return reply

    async def _applies(self) -> bool:
        if self._is_wanted is not None:
            return self._is_wanted
        try:
            endpoint = self._profile.endpoints(self._settings)[0]
        except PerdureError:  # The call itself will say what is wrong.
            return False
        if not self._profile.is_local(endpoint):
            return False
        key = endpoint.url, self._model
        if key not in _is_small or time.monotonic() - _is_small[key][0] > _REMEMBERED_SECONDS:
            try:
                size = await _listed_size(endpoint, self._model)
            except httpx2.RequestError:
                return False
            _is_small[key] = time.monotonic(), 0 < size < SMALL_MODEL
        return _is_small[key][1]


async def _listed_size(endpoint: Endpoint, model: str) -> int:
    """The model's parameter count, or 0 if the server does not list it.

    llama.cpp does, and with one model it answers to any name.
    """
    url, http = f"{endpoint.url.rstrip('/')}/models", await plain_client()
    # On a kept connection, a hang-up at the call would pass for the server closing an idle one.
    headers = endpoint.signed_headers | {"Connection": "close"}
    response = await http.get(url, headers=headers, timeout=_LOOKUP_SECONDS)
    try:
        listed = response.json()["data"]
        [entry] = listed if len(listed) == 1 else (each for each in listed if each["id"] == model)
        return int(entry["meta"]["n_params"])
    except (ValueError, LookupError, TypeError):
        return 0


def _rewritten(request: ModelRequest) -> ModelRequest:
    results = "\n".join(each.text for each in request.messages if each.role == "tool")
    offered = [_simplified(tool, results) for tool in request.tools]
    tools = "\n".join(_described(_simplified(tool, "")) for tool in request.tools)
    return replace(
        request,
        system=f"{request.system}\n\n# Tools\n{tools}\n\n{_FORMAT}",
        messages=list(_as_text(request.messages, request.task)),
        tools=(),
        requires_call=False,
        reply_schema={"anyOf": [*map(_schema, offered)]},
    )


def _simplified(tool: ToolSpec, results: str) -> ToolSpec:
    """The tool without its optional numbers and switches.

    A small model fills in every argument that it is offered, as with `limit: 1`.

    So a number or a switch that has a default is offered only once a result has named it.
    """
    properties = {
        name: schema
        for name, schema in tool.parameters.get("properties", {}).items()
        if name in tool.parameters.get("required", ())
        or not (isinstance(schema, dict) and schema.get("type") in _SETTINGS)
        or re.search(rf"`{re.escape(name)}`|\b{re.escape(name)}=", results)
    }
    if {"path", "content"} <= properties.keys() and _BROKEN_JSON in results.rpartition("\n")[2]:
        # A small model cannot escape JSON within JSON. An object is turned into a JSON file's text.
        properties["content"] = {"anyOf": [{"type": "object"}, {"type": "array"}]}
    return tool.model_copy(update={"parameters": tool.parameters | {"properties": properties}})


def _described(tool: ToolSpec) -> str:
    lines = [f"- {tool.name}: {tool.description}"]
    for name, schema in tool.parameters.get("properties", {}).items():
        optional = "" if name in tool.parameters.get("required", ()) else " (optional)"
        lines.append(f"  {name}{optional}: {_about(schema)}")
    return "\n".join(lines)


def _about(parameter: JsonObject | bool) -> str:
    match parameter:
        case {"enum": list(values)}:
            return " | ".join(map(str, values))
        case {"type": "string" | "number" | "integer" | "boolean" as kind, **rest}:
            return str(rest.get("description", kind))
    return json.dumps(parameter)


def _schema(tool: ToolSpec) -> JsonObject:
    properties = {
        "thought": {"type": "string", "maxLength": _LONGEST_THOUGHT},
        "name": {"const": tool.name},
        "arguments": _arguments(tool.parameters),
    }
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _arguments(parameters: JsonObject) -> JsonObject:
    if '"$ref"' in json.dumps(parameters):  # A reference would break in a nested schema.
        return {"type": "object"}
    properties = parameters.get("properties", {})
    # A small model would skip a text that may be empty, such as the report.
    texts = [
        n for n, each in properties.items() if isinstance(each, dict) and each.get("default") == ""
    ]
    required = [*parameters.get("required", ()), *texts]
    closed = {"additionalProperties": False} if properties else {}
    return closed | parameters | {"required": required}


def _as_text(messages: Sequence[Message], task: str) -> Iterator[Message]:
    """The history with its calls and results as plain text.

    Each result ends with the task, because a small model acts on what it read last.
    """
    calls: dict[str, tuple[str, str]] = {}
    seen: set[tuple[str, str, str]] = set()
    for message in messages:
        calls |= {call.id: (call.name, json.dumps(call.arguments)) for call in message.calls}
        match message.parts:
            case [ToolResult() as result]:
                name, arguments = calls[result.call_id]
                step = name, arguments, result.text
                lines = [as_data(f"result of {name}", result.text), "", task]
                lines.append(_REPEATED if step in seen else _NEXT)
                seen.add(step)
                yield Message(role="user", parts=(Text(text="\n".join(lines)), *result.images))
            case _ if message.calls:
                thoughts = (part.inline for part in message.parts if isinstance(part, Reasoning))
                thought = "".join(filter(None, thoughts)) or message.text
                steps = (
                    {"thought": thought, "name": c.name, "arguments": c.arguments}
                    for c in message.calls
                )
                text = "\n".join(json.dumps(step, ensure_ascii=False) for step in steps)
                yield Message(role="assistant", parts=(Text(text=text),), model=message.model)
            case _:
                yield message


def _repeats_last_call(reply: Message, history: Sequence[Message]) -> bool:
    """Whether the reply repeats the last call. A small model may open one ticket many times."""
    last = next((each.calls for each in reversed(history) if each.role == "assistant"), ())
    made = [(call.name, call.arguments) for call in last if call.name not in _MAY_REPEAT]
    return any((call.name, call.arguments) in made for call in reply.calls)


def _with_call(reply: ModelReply) -> ModelReply:
    """Turns a JSON reply into a tool call. A plain answer, sent despite the schema, is kept."""
    text = reply.message.text.strip()
    if reply.stop is StopReason.REFUSED or not text.startswith("{"):
        return reply
    if reply.stop is StopReason.LENGTH:
        raise UnusableReply(ReplyDefect.CALL_TOO_LONG, reply.usage)
    try:
        step = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise UnusableReply(ReplyDefect.MALFORMED_CALL, reply.usage) from None
    if not {"name", "arguments"} <= step.keys():
        return reply
    call = tool_call(str(step["name"]), step["arguments"])
    parts = Reasoning(inline=str(step.get("thought", ""))), call
    return replace(reply, message=reply.message.model_copy(update={"parts": parts}))
