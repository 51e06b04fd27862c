"""Ollama's own chat API. Only this one takes a window, and can refuse a prompt that passes it."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import ClassVar

import httpx2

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
from perdure.providers.openai_client import OpenAIClient
from perdure.providers.profiles import Endpoint
from perdure.providers.reply_validation import count, joined, tool_call
from perdure.providers.tokens import estimate_tokens
from perdure.providers.wire import Delta, ReplyReader, Wire, to_json, with_list

_THINK = {"none": False, "minimal": "low", "xhigh": "high"}


class OllamaClient(OpenAIClient):
    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        super().__init__(replace(endpoint, url=endpoint.server_url), http)


class OllamaReader(ReplyReader):
    is_json_lines = True

    def __init__(self) -> None:
        self._deltas: list[Delta] = []
        self._calls: list[JsonObject] = []
        self._last: JsonObject = {}

    def event(self, event: JsonObject) -> Delta:
        message = event.get("message") or {}
        self._calls += [call["function"] for call in message.get("tool_calls") or ()]
        self._deltas.append(Delta(message.get("content") or "", message.get("thinking") or ""))
        if event["done"]:
            self._last, self.ended, self.exhausted = event, True, True
        return self._deltas[-1]

    def document(self, document: JsonObject) -> None:
        self.event(document)

    def result(self) -> tuple[list[Part], StopReason, TokenUsage]:
        parts: list[Part] = []
        if reasoning := joined(delta.reasoning for delta in self._deltas):
            parts.append(Reasoning(echo={"reasoning": reasoning}))
        if text := joined(delta.text for delta in self._deltas):
            parts.append(Text(text=text))
        parts += [tool_call(call.get("name") or "", call.get("arguments")) for call in self._calls]
        reason = self._last.get("done_reason") or "stop"
        if reason not in ("stop", "length"):
            self.unusual_reason = str(reason)
        usage = TokenUsage(
            input_tokens=count(self._last, "prompt_eval_count"),
            output_tokens=count(self._last, "eval_count"),
        )
        return parts, StopReason.LENGTH if reason == "length" else StopReason.DONE, usage


class OllamaWire(Wire):
    path = "/api/chat"
    client = OllamaClient
    quirks: ClassVar[Mapping[str, str]] = {}

    def reader(self) -> ReplyReader:
        return OllamaReader()

    def items(self, role: str, parts: list[Part]) -> list[JsonObject]:
        message: JsonObject = {"role": role, "content": ""}
        images = [part for part in parts if isinstance(part, Image)]
        for part in parts:
            match part:
                case Text():
                    message["content"] += part.text
                case Reasoning():
                    message["thinking"] = part.echo.get("reasoning", "")
                case ToolResult():
                    message |= {"tool_call_id": part.call_id, "content": part.text}
                    images += part.images
                case ToolCall():
                    function = {"name": part.name, "arguments": part.arguments}
                    call = {"id": part.id, "function": function}
                    message.setdefault("tool_calls", []).append(call)
        return [message | {"images": [image.data for image in images]} if images else message]

    def body(self, request: ModelRequest, quirks: Set[str]) -> bytes:
        # By default Ollama drops old messages, before the reply and during it, and says nothing.
        fields: JsonObject = {"model": self.target.id, "truncate": False, "shift": False}
        fields |= {"stream": True, "options": {"num_predict": request.max_output_tokens}}
        if request.reply_schema:
            fields["format"] = request.reply_schema
        if window := self._window(request):
            fields["options"]["num_ctx"] = window
        if effort := self.target.effort:
            fields["think"] = _THINK.get(effort, effort)
        if request.tools:
            fields["tools"] = [
                {"type": "function", "function": tool.model_dump()} for tool in request.tools
            ]
        system = [to_json({"role": "system", "content": request.system})] if request.system else []
        return with_list(fields, "messages", system + self._turns(request))

    def overflow_fix(self) -> str:
        key = self.target.setting("context_window")
        return f"If the model and the memory allow, raise it: `perdure config set {key} TOKENS`."

    def _window(self, request: ModelRequest) -> int | None:
        """The window to ask for.

        None if the request passes our default: the server's may be larger.
        """
        window = self.target.context_window
        if window and not self.target.is_window_stated and estimate_tokens(request) > window:
            return None
        return window

    def _turns(self, request: ModelRequest) -> list[bytes]:
        """Encodes the history with each result's tool name, which some models' templates show."""
        turns: list[bytes] = []
        names: dict[str, str] = {}
        encoded = self.encoded.each(request.messages)
        for message, turn in zip(request.messages, encoded, strict=True):
            names.update((call.id, call.name) for call in message.calls)
            result = next((part for part in message.parts if isinstance(part, ToolResult)), None)
            name = b',"tool_name":%b' % to_json(names[result.call_id]) if result else b""
            turns.append(b"%b%b}" % (turn[:-1], name))
        return turns
