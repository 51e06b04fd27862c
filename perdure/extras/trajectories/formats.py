"""An example as the JSON that fine-tuning tools read."""

import json
from dataclasses import replace
from typing import Any

from perdure.core.masking import Masker
from perdure.core.messages import JsonObject, Message, ToolCall, ToolResult
from perdure.extras.trajectories.examples import Example


def masked(example: Example, masker: Masker) -> Example:
    """Masks an example. This must come before encoding, which would change a secret's spelling."""
    return replace(
        example,
        system=masker.text(example.system),
        tools=masker.data(example.tools),
        messages=[masked_message(message, masker) for message in example.messages],
    )


def masked_message(message: Message, masker: Masker) -> Message:
    def said(part: Any) -> Any:
        words = part.model_dump(include={"text", "arguments"})
        return part.model_copy(update={key: masker.data(each) for key, each in words.items()})

    return message.model_copy(update={"parts": tuple(map(said, message.parts))})


def openai(example: Example) -> JsonObject:
    """The example for OpenAI, which refuses other keys, empty `tools` and a final non-reply."""
    trimmed = replace(example, messages=example.messages[: max(example.lessons) + 1])
    tools = {"tools": openai_tools(example)} if example.tools else {}
    return {"messages": openai_messages(trimmed), **tools}


def openai_messages(example: Example) -> list[JsonObject]:
    messages = [{"role": "system", "content": example.system}] if example.system else []
    return messages + [
        _openai_message(message) | weight(example, position)
        for position, message in enumerate(example.messages)
    ]


def openai_tools(example: Example) -> list[JsonObject]:
    return [{"type": "function", "function": tool} for tool in example.tools]


def _openai_message(message: Message) -> JsonObject:
    if isinstance(result := message.parts[0], ToolResult):
        return {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    content = {"content": message.text} if message.text else {}
    calls = {"tool_calls": list(map(_openai_call, message.calls))} if message.calls else {}
    return {"role": message.role, **content, **calls}


def _openai_call(call: ToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": as_json(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def weight(example: Example, position: int) -> JsonObject:
    is_context = example.messages[position].role == "assistant" and position not in example.lessons
    return {"weight": 0} if is_context else {}


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
