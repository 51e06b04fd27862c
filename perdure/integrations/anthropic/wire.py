"""Anthropic Messages, with prompt caching and thinking."""

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from typing import ClassVar

from perdure.core.messages import (
    Image,
    JsonObject,
    Message,
    Part,
    Reasoning,
    Text,
    TokenUsage,
    ToolCall,
    ToolResult,
)
from perdure.integrations.anthropic.client import AnthropicClient
from perdure.providers.base import ModelRequest, StopReason
from perdure.providers.failures import page_text
from perdure.providers.memo import Memo
from perdure.providers.reply_validation import count, joined, tool_call
from perdure.providers.wire import (
    Delta,
    ReplyReader,
    SdkClient,
    Wire,
    WireTarget,
    to_json,
    with_list,
)

_STOPS = {
    "end_turn": StopReason.DONE,
    "tool_use": StopReason.DONE,
    "stop_sequence": StopReason.DONE,
    "max_tokens": StopReason.LENGTH,
    "model_context_window_exceeded": StopReason.LENGTH,
    "pause_turn": StopReason.PAUSED,
    "refusal": StopReason.REFUSED,
}
_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")
_CACHE = {"type": "ephemeral"}
_FIXED_THINKING = re.compile(r"claude-3|claude-\w+-4(-[015])?([-@]\d{8})?(-v1:0)?$")
"""Models that take a thinking budget, from before thinking was adaptive."""
_LEAST_THINKING = 1024
_THINKING_SHARE = {"minimal": 0.125, "low": 0.25, "high": 0.75, "xhigh": 0.75, "max": 0.75}
"""The share of the output cap that such a model may think for, by effort. The default is half."""
_WRITES_UPDATES = re.compile(r"claude-(fable-\d|mythos-5-\d\b|(opus|sonnet)-(5-[5-9]\b|[6-9]))")
"""Models whose notes between tool calls come as thinking blocks. They all think by default."""
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_UPDATES_BETA = "thinking-display-updates-2026-08-18"


class AnthropicReader(ReplyReader):
    def __init__(self, *, shows_updates: bool) -> None:
        self._shows_updates = shows_updates
        """If true, a thinking block that has text and comes right before a call is a progress note.
        """
        self._notes: dict[int, str] = {}
        self._blocks: dict[int, JsonObject] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._reason: str | None = None
        self._usage: JsonObject = {}

    def event(self, event: JsonObject) -> Delta:
        match event.get("type"):
            case "message_start":
                self._add_usage(event["message"])
            case "content_block_start":
                return Delta(self._start_block(event["index"], event["content_block"]))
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
        for index, block in enumerate(document["content"]):
            self._start_block(index, block)
        self._read_stop(document)
        self._add_usage(document)
        self.ended = True

    def result(self) -> tuple[list[Part], StopReason, TokenUsage]:
        if self._reason and self._reason not in _STOPS:
            self.unusual_reason = str(self._reason)
            self.has_malformed_call = self._reason == "schema_enforcement_failed"
        for index, name in self._pieces:
            self._blocks[index][name] = self._so_far(index, name)
        read = count(self._usage, "cache_read_input_tokens")
        written = count(self._usage, "cache_creation_input_tokens")
        usage = TokenUsage(
            input_tokens=count(self._usage, "input_tokens") + read + written,
            output_tokens=count(self._usage, "output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        parts = (
            Text(text=self._notes[index], echo=block) if index in self._notes else _part(block)
            for index, block in self._blocks.items()
        )
        return [*filter(None, parts)], _STOPS.get(self._reason or "", StopReason.DONE), usage

    def _start_block(self, index: int, block: JsonObject) -> str:
        """Returns the text to show: the block's own, or the note that introduces its call."""
        self._blocks[index] = block
        is_call = self._shows_updates and block.get("type") == "tool_use"
        if not (is_call and (note := self._so_far(index - 1, "thinking").strip())):
            return str(block.get("text") or "")
        has_said = self._notes or any(self._so_far(each, "text") for each in self._blocks)
        self._notes[index - 1] = f"\n\n{note}" if has_said else note
        return self._notes[index - 1]

    def _so_far(self, index: int, name: str) -> str:
        start = self._blocks.get(index, {}).get(name) or ""
        return joined([start, *self._pieces.get((index, name), ())])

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
    client: ClassVar[type[SdkClient]] = AnthropicClient
    # Thinking is bound to all that came before it. Once that has changed, as when a history is
    # compressed, the API refuses every request until it is allowed to drop the stale thinking.
    quirks: ClassVar[Mapping[str, str]] = {
        "block_binding": "block_binding",
        "no_automatic_cache": "cache_control",
        "between_tools": r"To turn thinking off.*between_tools",
        "always_thinks": r"thinking\.type\.(disabled|between_tools)",
        "no_updates": rf"thinking\.\w+\.display|{_UPDATES_BETA}|invalid beta flag",
    }

    def __init__(self, target: WireTarget) -> None:
        super().__init__(target)
        self._writes_updates = bool(_WRITES_UPDATES.search(target.id))
        self._without_thinking = Memo(self._encode_without_thinking)

    def reader(self) -> ReplyReader:
        return AnthropicReader(shows_updates=self._writes_updates)

    def items(self, role: str, parts: list[Part]) -> list[JsonObject]:
        return [_block(part) for part in parts]

    def headers(self, quirks: Set[str]) -> dict[str, str]:
        thinking = self._thinking(self.target.max_output_tokens, quirks) or {}
        needed = {"block_binding": _BINDING_BETA, "display": _UPDATES_BETA}
        betas = ",".join(beta for field, beta in needed.items() if field in thinking)
        return {"anthropic-beta": betas} if betas else {}

    def opening(self) -> JsonObject:
        return {"model": self.target.id}

    def body(self, request: ModelRequest, quirks: Set[str]) -> bytes:
        fields: JsonObject = {**self.opening(), "stream": True}
        if "no_automatic_cache" not in quirks:
            fields["cache_control"] = _CACHE
        fields["max_tokens"] = request.max_output_tokens
        if request.system.strip():
            # A cache breakpoint here lets the next run of the same contract reuse the tools and
            # prompt.
            fields["system"] = [{"type": "text", "text": request.system, "cache_control": _CACHE}]
        # `requires_call` is not sent: a change of `tool_choice` empties the cache of the messages,
        # and a forced call is refused with a thinking budget, and by the newer models.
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
        if effort and not (self._is_off(quirks) or _FIXED_THINKING.search(self.target.id)):
            fields["output_config"] = {"effort": "low" if effort in ("none", "minimal") else effort}
        return with_list(fields, "messages", self._turns(request, quirks))

    def _is_off(self, quirks: Set[str]) -> bool:
        return self.target.effort == "none" and "always_thinks" not in quirks

    def _encode_without_thinking(self, message: Message) -> bytes:
        blocks = self.items(message.role, self.parts(message))
        return b",".join(to_json(block) for block in blocks if "thinking" not in block["type"])

    def _turns(self, request: ModelRequest, quirks: Set[str]) -> list[bytes]:
        """The results of one reply's calls, and what the user adds to them, form one turn."""
        turns: list[bytes] = []
        user_blocks: list[bytes] = []
        # With thinking off the API has no option to drop stale blocks, so none is sent.
        is_stale = self._is_off(quirks) and "block_binding" in quirks
        encoded = (self._without_thinking if is_stale else self.encoded).each(request.messages)
        for message, blocks in zip(request.messages, encoded, strict=True):
            if message.role != "assistant":
                user_blocks.append(blocks)
                continue
            if user_blocks:
                turns.append(b'{"role":"user","content":[%b]}' % b",".join(user_blocks))
                user_blocks = []
            turns.append(b'{"role":"assistant","content":[%b]}' % blocks)
        if user_blocks:
            turns.append(b'{"role":"user","content":[%b]}' % b",".join(user_blocks))
        return turns

    def _thinking(self, cap: int, quirks: Set[str]) -> JsonObject | None:
        if self._is_off(quirks):
            return {"type": "between_tools" if "between_tools" in quirks else "disabled"}
        options: JsonObject = {}
        if self._writes_updates and "no_updates" not in quirks:
            options["display"] = "updates"
        if "block_binding" in quirks:
            options["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        if options:
            return {"type": "adaptive", **options}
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
        case Text() if part.echo and part.echo.get("type") == "thinking":
            return part.echo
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
