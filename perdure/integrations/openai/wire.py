"""OpenAI Responses, with nothing stored at the provider: the transcript is the only history."""

from collections.abc import Mapping, Set
from typing import ClassVar

from perdure.core.messages import (
    Image,
    JsonObject,
    Part,
    Reasoning,
    Text,
    TokenUsage,
    ToolCall,
    ToolResult,
)
from perdure.providers.base import ModelRequest, StopReason
from perdure.providers.failures import page_text, stream_error
from perdure.providers.openai_client import OpenAIClient
from perdure.providers.reply_validation import count, joined, tool_call
from perdure.providers.wire import Delta, ReplyReader, SdkClient, Wire, to_json, with_list

_LOWEST_CAP = 16
"""The API refuses a lower output cap."""


class ResponsesReader(ReplyReader):
    def __init__(self) -> None:
        self._items: list[JsonObject] = []
        self._response: JsonObject = {}

    def event(self, event: JsonObject) -> Delta:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return Delta(str(event["delta"]))
            case "response.reasoning_text.delta":
                return Delta(reasoning=str(event["delta"]))
            case "response.function_call_arguments.delta":
                return Delta(arguments=str(event["delta"]))
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self.document({"status": kind.removeprefix("response."), **event["response"]})
        return Delta()

    def document(self, document: JsonObject) -> None:
        if document["status"] not in ("completed", "incomplete"):
            error = stream_error(document.get("error") or {"message": document["status"]})
            usage = _usage(document)
            error.usage = usage if usage.input_tokens else None
            raise error
        self._response = document
        self._items = document.get("output") or self._items
        self.ended = self.exhausted = True

    def result(self) -> tuple[list[Part], StopReason, TokenUsage]:
        parts = [part for item in self._items if (part := _part(item))]
        return parts, self._read_stop(), _usage(self._response)

    def _read_stop(self) -> StopReason:
        if self._response["status"] == "incomplete":
            reason = (self._response.get("incomplete_details") or {}).get("reason")
            if reason == "content_filter":
                self.stop_details = reason
                return StopReason.REFUSED
            if reason and reason != "max_output_tokens":
                self.unusual_reason = str(reason)
            return StopReason.LENGTH
        contents = (content for item in self._items for content in item.get("content") or ())
        self.stop_details = page_text(joined(each.get("refusal") or "" for each in contents))
        return StopReason.REFUSED if self.stop_details else StopReason.DONE


def _usage(response: JsonObject) -> TokenUsage:
    reported = response.get("usage")
    return TokenUsage(
        input_tokens=count(reported, "input_tokens"),
        output_tokens=count(reported, "output_tokens"),
        cache_read_tokens=count(reported, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count(reported, "input_tokens_details", "cache_write_tokens"),
    )


def _part(item: JsonObject) -> Part | None:
    def keep(*names: str) -> JsonObject:
        return {name: item[name] for name in names if item.get(name) is not None}

    match item.get("type"):
        case "message":
            text = joined(each.get("text") or each.get("refusal") or "" for each in item["content"])
            return Text(text=text, echo=keep("id", "status", "phase") or None)
        case "function_call":
            return tool_call(item.get("name") or "", item.get("arguments"), keep("id"))
        # With neither, the item is a mere reference to something that was not stored.
        case "reasoning" if item.get("encrypted_content") or item.get("content"):
            return Reasoning(echo=keep("type", "id", "summary", "content", "encrypted_content"))
    return None


class ResponsesWire(Wire):
    path = "/responses"
    client: ClassVar[type[SdkClient]] = OpenAIClient
    quirks: ClassVar[Mapping[str, str]] = {"no_include": "include"}

    def reader(self) -> ReplyReader:
        return ResponsesReader()

    def items(self, role: str, parts: list[Part]) -> list[JsonObject]:
        return [_item(role, part) for part in parts]

    def body(self, request: ModelRequest, quirks: Set[str]) -> bytes:
        return with_list(self.fields(request, quirks), "input", self.encoded.each(request.messages))

    def fields(self, request: ModelRequest, quirks: Set[str]) -> JsonObject:
        """All of the body but its `input`."""
        fields: JsonObject = {"model": self.target.id, "stream": True, "store": False}
        fields["max_output_tokens"] = max(request.max_output_tokens, _LOWEST_CAP)
        if "no_include" not in quirks:
            fields["include"] = ["reasoning.encrypted_content"]
        if self.target.effort:
            fields["reasoning"] = {"effort": self.target.effort}
        if request.system:
            fields["instructions"] = request.system
        if request.tools:
            # Strict mode, the default here, would make every optional parameter required.
            fields["tools"] = [
                {"type": "function", "strict": False, **tool.model_dump()} for tool in request.tools
            ]
            if request.requires_call and "no_tool_choice" not in quirks:
                fields["tool_choice"] = "required"
        return fields


def _item(role: str, part: Part) -> JsonObject:
    match part:
        case Text() if role == "assistant":
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            return {"type": "message", "role": role, "content": content, **(part.echo or {})}
        case Text():
            return {"type": "message", "role": role, "content": part.text}
        case Image():
            return {"type": "message", "role": role, "content": [_image(part)]}
        case Reasoning():
            return part.echo
        case ToolResult():
            shown = [{"type": "input_text", "text": part.text}, *map(_image, part.images)]
            output = shown if part.images else part.text
            return {"type": "function_call_output", "call_id": part.call_id, "output": output}
        case ToolCall():
            call = {"type": "function_call", "call_id": part.id, "name": part.name}
            return {**call, "arguments": to_json(part.arguments).decode(), **(part.echo or {})}


def _image(image: Image) -> JsonObject:
    return {"type": "input_image", "image_url": image.url, "detail": "auto"}
