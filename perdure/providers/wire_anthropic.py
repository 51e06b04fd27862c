"""Anthropic Messages, with prompt caching and thinking."""

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from typing import ClassVar

from perdure.core.messages import (
    Image,
    JsonObject,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from perdure.providers.anthropic_client import AnthropicClient
from perdure.providers.base import Request, Stop
from perdure.providers.failures import broken_reply, page_text
from perdure.providers.receipt import count, joined, tool_call
from perdure.providers.wire import Client, Delta, Reader, Wire, with_list

_STOPS = {
    "max_tokens": Stop.LENGTH,
    "model_context_window_exceeded": Stop.LENGTH,
    "pause_turn": Stop.PAUSED,
    "refusal": Stop.REFUSED,
}
_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")
_CACHE = {"type": "ephemeral"}
_FIXED_THINKING = re.compile(r"claude-3|claude-\w+-4(-[015])?([-@]\d{8})?(-v1:0)?$")
"""Models that take a thinking budget, from before thinking was adaptive."""
_LEAST_THINKING = 1024
_THINKING_SHARE = {"minimal": 0.125, "low": 0.25, "high": 0.75, "xhigh": 0.75, "max": 0.75}
"""Of the output cap, for those models. Otherwise half."""


class AnthropicReader(Reader):
    def __init__(self) -> None:
        self._blocks: dict[int, JsonObject] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._reason: str | None = None
        self._usage: JsonObject = {}

    def event(self, event: JsonObject) -> Delta:
        match event.get("type"):
            case "message_start":
                self._add_usage(event["message"])
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return Delta(str(event["content_block"].get("text") or ""))
            case "content_block_delta":
                for name in _STREAMED_FIELDS:
                    if piece := event["delta"].get(name):
                        self._pieces[event["index"], name].append(piece)
                added = (event["delta"].get(name) for name in ("text", "thinking", "partial_json"))
                return Delta(*(str(piece or "") for piece in added))
            case "message_delta":
                self._add_usage(event)
                self._read_stop(event["delta"])
                self.ended = self._reason is not None
            case "message_stop":
                self.exhausted = True
        return Delta()

    def document(self, document: JsonObject) -> None:
        self._blocks = dict(enumerate(document["content"]))
        self._read_stop(document)
        self._add_usage(document)
        self.ended = True

    def result(self) -> tuple[list[Part], Stop, Usage]:
        if self._reason == "schema_enforcement_failed":
            raise broken_reply("The model could not keep its reply to the tool's schema.")
        for (index, name), pieces in self._pieces.items():
            block = self._blocks[index]
            block[name] = joined([block.get(name) or "", *pieces])
        read = count(self._usage, "cache_read_input_tokens")
        written = count(self._usage, "cache_creation_input_tokens")
        usage = Usage(
            input_tokens=count(self._usage, "input_tokens") + read + written,
            output_tokens=count(self._usage, "output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        parts = [part for block in self._blocks.values() if (part := _part(block))]
        return parts, _STOPS.get(self._reason or "", Stop.DONE), usage

    def _read_stop(self, holder: JsonObject) -> None:
        self._reason = holder.get("stop_reason") or self._reason
        if details := holder.get("stop_details"):
            category = details.get("category") and f"(category: {details['category']})"
            said = (details.get("explanation"), category)
            self.stop_details = page_text(" ".join(filter(None, said)))

    def _add_usage(self, holder: JsonObject) -> None:
        self._usage |= {name: n for name, n in (holder.get("usage") or {}).items() if n is not None}


def _part(block: JsonObject) -> Part | None:
    match block["type"]:
        case "text":
            return Text(text=block["text"])
        case "tool_use":
            return tool_call(block.get("name") or "", block.get("partial_json", block.get("input")))
        case "thinking" | "redacted_thinking":
            return Reasoning(echo=block)
    return None


class AnthropicWire(Wire):
    path = "/v1/messages"
    client: ClassVar[type[Client]] = AnthropicClient
    reader = AnthropicReader
    # Thinking is bound to all that came before it. Once that has changed, as when a history is
    # compressed, the API refuses every request until it is allowed to drop the stale thinking.
    quirks: ClassVar[Mapping[str, str]] = {
        "block_binding": "block_binding",
        "no_automatic_cache": "cache_control",
    }

    def items(self, role: str, parts: list[Part]) -> list[JsonObject]:
        return [_block(part) for part in parts]

    def headers(self, quirks: Set[str]) -> dict[str, str]:
        beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
        return beta if "block_binding" in quirks else {}

    def opening(self) -> JsonObject:
        return {"model": self.target.id}

    def body(self, request: Request, quirks: Set[str]) -> bytes:
        fields: JsonObject = {**self.opening(), "stream": True}
        if "no_automatic_cache" not in quirks:
            fields["cache_control"] = _CACHE
        fields["max_tokens"] = request.max_output_tokens
        if request.system.strip():
            # A mark of its own lets the next run of the same contract reuse the tools and prompt.
            fields["system"] = [{"type": "text", "text": request.system, "cache_control": _CACHE}]
        if request.tools:
            fields["tools"] = [
                {
                    "name": each.name,
                    "description": each.description,
                    "input_schema": each.parameters,
                }
                for each in request.tools
            ]
        if thinking := self._thinking(request.max_output_tokens, quirks):
            fields["thinking"] = thinking
        effort = self.target.effort
        if effort not in (None, "none") and not _FIXED_THINKING.search(self.target.id):
            fields["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        return with_list(fields, "messages", self._turns(request))

    def _turns(self, request: Request) -> list[bytes]:
        """The results of one reply's calls, and what the user adds to them, form one turn."""
        turns: list[bytes] = []
        heard: list[bytes] = []
        encoded = self.encoded.each(request.messages)
        for message, blocks in zip(request.messages, encoded, strict=True):
            if message.role != "assistant":
                heard.append(blocks)
                continue
            if heard:
                turns.append(b'{"role":"user","content":[%b]}' % b",".join(heard))
                heard = []
            turns.append(b'{"role":"assistant","content":[%b]}' % blocks)
        if heard:
            turns.append(b'{"role":"user","content":[%b]}' % b",".join(heard))
        return turns

    def _thinking(self, cap: int, quirks: Set[str]) -> JsonObject | None:
        if self.target.effort == "none":
            return {"type": "disabled"}
        if "block_binding" in quirks:
            return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        if not (self.target.thinking or self.target.effort):
            return None
        if not _FIXED_THINKING.search(self.target.id):
            return {"type": "adaptive"}
        # Changing the budget empties the cache, so it stays put until the cap forces it down.
        share = _THINKING_SHARE.get(self.target.effort or "", 0.5)
        budget = max(int(self.target.max_output_tokens * share), _LEAST_THINKING)
        if cap < budget + _LEAST_THINKING:
            budget = cap // 2
        return {"type": "enabled", "budget_tokens": budget} if budget >= _LEAST_THINKING else None


def _block(part: Part) -> JsonObject:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Image():
            source = {"type": "base64", "media_type": part.media_type, "data": part.data}
            return {"type": "image", "source": source}
        case Reasoning():
            return part.echo
        case ToolCall():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        case ToolResult():
            result: JsonObject = {"type": "tool_result", "tool_use_id": part.call_id}
            result["content"] = part.text
            if part.images:
                result["content"] = [_block(Text(text=part.text)), *map(_block, part.images)]
            return {**result, "is_error": part.is_error}


WIRE = AnthropicWire
