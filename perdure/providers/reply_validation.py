"""Turns what a model sent into a reply that is safe to store and to act on."""

import json
import secrets
import string
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from perdure.core.messages import JsonObject, Message, Part, Reasoning, Text, TokenUsage, ToolCall
from perdure.providers.base import ModelReply, ModelRequest, StopReason
from perdure.providers.inline_reasoning import split_reasoning
from perdure.providers.text_calls import calls_to_run
from perdure.providers.tokens import estimate_tokens, message_tokens

_ID_ALPHABET = string.ascii_letters + string.digits
_ID_LENGTH = 9
"""Mistral takes nine letters or digits and nothing else. Every other wire takes those too."""

_UNFINISHED = {
    StopReason.LENGTH: (
        "The reply reached its output limit, so this call did not run. Send less at once."
    ),
    StopReason.REFUSED: "The provider stopped this reply, so this call did not run.",
}


def tool_call(name: str, arguments: Any, echo: JsonObject | None = None) -> ToolCall:
    """A call with an id of its own. `arguments` is JSON text, or the value itself."""
    call_id = "".join(secrets.choice(_ID_ALPHABET) for _ in range(_ID_LENGTH))
    problem = None if name else "The call names no tool."
    try:
        parsed = parse_arguments(arguments)
    except ValueError as error:
        parsed = {}
        problem = f"The arguments are not a JSON object ({error}). Send the call again."
    return ToolCall(id=call_id, name=name, arguments=parsed, problem=problem, echo=echo or None)


def parse_arguments(arguments: Any) -> JsonObject:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    value = from_json(text.encode(errors="replace")) if text.strip() else None
    if isinstance(value, str) and value.startswith("{"):
        value = from_json(value)  # Some servers encode the arguments twice.
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError("they are some other kind of value")
    json.dumps(value, allow_nan=False)  # NaN could be neither stored nor sent back.
    return value


def joined(pieces: Iterable[str]) -> str:
    """Streamed text, with any emoji that was split between two events made whole."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def make_reply(
    model: str, request: ModelRequest, parts: Iterable[Part], stop: StopReason, usage: TokenUsage
) -> ModelReply:
    """Takes reasoning and calls out of the text, and estimates the counts that are missing.

    The calls of an unfinished reply are marked so that none runs.
    """
    # llama.cpp's Responses calls a reply complete even when the cap has cut it off.
    if stop is StopReason.DONE and usage.output_tokens == request.max_output_tokens:
        stop = StopReason.LENGTH
    parts = _reasoning_apart(list(parts), stop)
    if stop is StopReason.DONE and request.tools:
        parts = _with_text_calls(parts, request)
    if problem := _UNFINISHED.get(stop):
        parts = [
            part.model_copy(update={"problem": problem}) if isinstance(part, ToolCall) else part
            for part in parts
        ]
    message = Message(role="assistant", parts=tuple(parts), model=model)
    missing = {}
    if usage.input_tokens <= 0:
        missing["input_tokens"] = estimate_tokens(request)
    if usage.output_tokens <= 0 and message.parts:
        missing["output_tokens"] = message_tokens(message)
    if missing:
        usage = usage.model_copy(update={**missing, "estimated": True})
    return ModelReply(message, usage, stop)


def _reasoning_apart(parts: list[Part], stop: StopReason) -> list[Part]:
    for index, part in enumerate(parts):
        if isinstance(part, Text):
            reasoning, answer = split_reasoning(part.text, is_whole=stop is StopReason.DONE)
            if not reasoning:
                break
            said = [part.model_copy(update={"text": answer})] if answer else []
            return [*parts[:index], Reasoning(inline=reasoning), *said, *parts[index + 1 :]]
    return parts


def _with_text_calls(parts: list[Part], request: ModelRequest) -> list[Part]:
    # A server that requires a call, and missed the one in the text, makes the model add another.
    if any(isinstance(part, ToolCall) for part in parts) and not request.requires_call:
        return parts
    text = "".join(part.text for part in parts if isinstance(part, Text))
    calls = [tool_call(call.name, call.arguments) for call in calls_to_run(text, request)]
    return [*(part for part in parts if isinstance(part, Reasoning)), *calls] if calls else parts


def count(usage: Any, *path: str) -> int:
    """A number of tokens out of a usage report, in which anything may be missing or null."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 < usage < 2**31 else 0
