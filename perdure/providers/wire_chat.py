"""OpenAI Chat Completions, as OpenAI and the many compatible servers speak it."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar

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
from perdure.providers.base import ModelRequest, StopReason
from perdure.providers.failures import broken_reply, page_text
from perdure.providers.memo import Memo
from perdure.providers.openai_client import OpenAIClient
from perdure.providers.reply_validation import count, joined, parse_arguments, tool_call
from perdure.providers.wire import Delta, ReplyReader, Wire, WireTarget, to_json, with_list
from perdure.registry.built_in import built_in

_USUAL_ENDS = ("stop", "tool_calls", "function_call")
_LENGTH_REASONS = ("length", "model_length")
_REFUSAL = re.compile(r"content_filter|refusal|SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII")
"""Gemini adds its own reason, as in `content_filter: RECITATION`, or a gateway gives only that."""
_CACHE = {"type": "ephemeral"}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_THINKING = "thinking"
"""Mistral's reasoning, which is a part of the content and no field."""
_FILLER_REPLY = to_json({"role": "assistant", "content": "OK."})


@dataclass
class _Call:
    index: int | None
    id: str | None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    echo: JsonObject = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        return joined(self.pieces)

    @property
    def whole(self) -> bool:
        # The cheap check comes first, or long arguments would be parsed again for every piece.
        return "}" in "".join(self.pieces[-2:]) and _parsed(self.arguments) is not None

    def is_followed_by(self, call_id: str | None, name: str, piece: str) -> bool:
        """Whether a delta at this call's index starts another: some servers never count up."""
        if name and self.name and name != self.name:
            return True
        if not self.whole:
            return False
        if name and call_id and self.id and call_id != self.id:
            return True
        so_far = _parsed(self.arguments)
        return piece.startswith("{") and so_far != {} and _parsed(piece) not in ({}, so_far)

    def add(self, piece: str) -> None:
        # Some servers open with `{}`, and some close by sending all of the arguments again.
        if piece.startswith("{") and self.whole:
            self.pieces = [piece] if piece != "{}" else self.pieces
        elif piece:
            self.pieces.append(piece)


def _parsed(arguments: str) -> JsonObject | None:
    try:
        return parse_arguments(arguments)
    except ValueError:
        return None


class ChatReader(ReplyReader):
    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[JsonObject] = []
        self._calls: list[_Call] = []
        self._stop = StopReason.DONE
        self._failure: str | None = None
        self._refusal: list[str] = []
        self._usage: JsonObject = {}

    def event(self, event: JsonObject) -> Delta:
        self._usage = event.get("usage") or _usage_in_extension(event) or self._usage
        self.fingerprint = str(event.get("system_fingerprint") or self.fingerprint)
        if not event.get("choices"):
            return Delta()
        choice = event["choices"][0]
        if choice.get("finish_reason"):
            self._finish(choice)
        return self._add(choice.get("delta") or choice.get("message") or {})

    def document(self, document: JsonObject) -> None:
        choice = document["choices"][0]
        # Gemini leaves out the message of a reply that it has filtered.
        message = choice.get("message") or {} if choice.get("finish_reason") else choice["message"]
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = index
        self.event(document)
        self.ended = True

    def done(self) -> None:
        # Some servers give no finish reason. But a proxy also says [DONE] when its source broke.
        self.ended = self.ended or (
            bool(self._text or self._calls) and all(call.whole for call in self._calls)
        )
        super().done()

    def result(self) -> tuple[list[Part], StopReason, TokenUsage]:
        if self._failure:
            error = broken_reply(f"The server gave up on the reply ({self._failure}).")
            error.usage = self._read_usage() if count(self._usage, "prompt_tokens") else None
            raise error
        self.stop_details = page_text(joined(self._refusal)) or self.stop_details
        calls = [tool_call(call.name, call.arguments, call.echo) for call in self._calls]
        echo: JsonObject = {name: joined(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            echo["reasoning_details"] = self._details_for(calls)
        parts: list[Part] = [Reasoning(echo=echo)] if echo else []
        if self._text:
            parts.append(Text(text=joined(self._text)))
        return [*parts, *calls], self._stop, self._read_usage()

    def _finish(self, choice: JsonObject) -> None:
        self.ended = True
        # OpenRouter gives the reason of the provider behind it too.
        reason, native = choice["finish_reason"], choice.get("native_finish_reason")
        said = f"{reason}: {native}" if native and native != reason else str(reason)
        if "MALFORMED" in said.upper():
            self.unusual_reason, self.has_malformed_call = said, True
        elif _REFUSAL.search(said):
            self._stop, self.stop_details = StopReason.REFUSED, page_text(said + _filtered(choice))
        elif reason in _FAILURES:
            self._failure = page_text(said)
        elif reason in _LENGTH_REASONS:
            self._stop = StopReason.LENGTH
        elif reason not in _USUAL_ENDS:
            self.unusual_reason = said

    def _details_for(self, calls: list[ToolCall]) -> list[JsonObject]:
        """The reasoning details with our own call ids, since OpenRouter ties signatures to ids."""
        pairs = reversed([*zip(self._calls, calls, strict=True)])
        ids = {sent.id: ours.id for sent, ours in pairs if sent.id}
        return [
            detail | {"id": ids[detail["id"]]} if detail.get("id") in ids else detail
            for detail in self._details
        ]

    def _read_usage(self) -> TokenUsage:
        read = count(self._usage, "prompt_tokens")
        # Gemini and xAI bill for reasoning, and count it only in the total.
        rest = count(self._usage, "total_tokens") - read if read else 0
        return TokenUsage(
            input_tokens=read,
            output_tokens=max(count(self._usage, "completion_tokens"), rest),
            cache_read_tokens=count(self._usage, "prompt_tokens_details", "cached_tokens")
            or count(self._usage, "prompt_cache_hit_tokens"),
            cache_write_tokens=count(self._usage, "prompt_tokens_details", "cache_write_tokens"),
        )

    def _add(self, delta: JsonObject) -> Delta:
        reasoning = ""
        for name in _REASONING_FIELDS:
            if isinstance(delta.get(name), str):
                reasoning = reasoning or delta[name]
                self._reasoning[name].append(delta[name])
        for part in delta["content"] if isinstance(delta.get("content"), list) else ():
            if part.get("type") == _THINKING:
                reasoning = _plain(part.get(_THINKING))
                self._reasoning[_THINKING].append(reasoning)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        arguments = "".join(map(self._add_call, delta.get("tool_calls") or ()))
        if delta.get("refusal"):
            self._stop = StopReason.REFUSED
            self._refusal.append(_plain(delta["refusal"]))
        if text := _plain(delta.get("content") or delta.get("refusal")):
            self._text.append(text)
        return Delta(text, reasoning, arguments)

    def _add_detail(self, detail: JsonObject) -> None:
        """Joins the pieces of a thought from OpenRouter, whose signature fits only the whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and all(last.get(same) == detail.get(same) for same in ("type", "index")):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last.update({name: value for name, value in detail.items() if value}, **{key: text})
        else:
            self._details.append(detail)

    def _add_call(self, delta: JsonObject) -> str:
        """Returns the piece of the arguments that it adds."""
        index, call_id, function = delta.get("index"), delta.get("id"), delta.get("function") or {}
        name, piece = function.get("name") or "", function.get("arguments") or ""
        if not isinstance(piece, str):
            piece = json.dumps(piece)
        call = next((c for c in reversed(self._calls) if index in (c.index, None)), None)
        if call is None or call.is_followed_by(call_id, name, piece):
            call = _Call(index, call_id, name or (call.name if call else ""))
            self._calls.append(call)
        call.name, call.id = call.name or name, call.id or call_id
        call.add(piece)
        if signature := delta.get("extra_content"):
            call.echo["extra_content"] = signature
        return piece


def _usage_in_extension(event: JsonObject) -> JsonObject | None:
    """Some servers report the usage only in a field of their own, named `x_...`."""
    own = (
        value for key, value in event.items() if key.startswith("x_") and isinstance(value, dict)
    )
    return next((each["usage"] for each in own if isinstance(each.get("usage"), dict)), None)


def _filtered(choice: JsonObject) -> str:
    """The categories that Azure's filter names."""
    results = (choice.get("content_filter_results") or {}).items()
    names = [name for name, each in results if isinstance(each, dict) and each.get("filtered")]
    return f" ({', '.join(names)})" if names else ""


def _plain(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return str(content or "")


class ChatWire(Wire):
    path = "/chat/completions"
    client = OpenAIClient
    quirks: ClassVar[Mapping[str, str]] = {
        "no_stream_options": "stream_options",
        "max_tokens": "max_completion_tokens",
        "no_automatic_cache": "cache_control",
        "no_user_after_tool": "role 'user' after role 'tool'",
    }

    def __init__(self, target: WireTarget) -> None:
        super().__init__(target)
        self._shown = Memo(self._images_of_result)

    def reader(self) -> ReplyReader:
        return ChatReader()

    def items(self, role: str, parts: list[Part]) -> list[JsonObject]:
        message: JsonObject = {"role": role, "content": ""}
        for part in parts:
            match part:
                case Text():
                    message["content"] += part.text
                case Reasoning():
                    message |= part.echo
                case ToolResult():
                    message |= {"tool_call_id": part.call_id, "content": part.text}
                case ToolCall():
                    function = {"name": part.name, "arguments": to_json(part.arguments).decode()}
                    call = {"id": part.id, "type": "function", "function": function}
                    message.setdefault("tool_calls", []).append(call | (part.echo or {}))
        if any(isinstance(part, Image) for part in parts):
            message["content"] = _content(parts)
        if role == "assistant":
            self._add_what_is_expected(message)
        return [message | {"content": message["content"] or None}]

    def _add_what_is_expected(self, message: JsonObject) -> None:
        """Adds the reasoning fields that some services require, even in another model's reply."""
        if "reasoning_content" in self.target.quirks:
            message.setdefault("reasoning_content", "")
        for quirk, placeholder in built_in("call signature").items():
            if quirk in self.target.quirks and (calls := message.get("tool_calls")):
                calls[0] = placeholder | calls[0]
        if thought := message.pop(_THINKING, None):
            said = _content([Text(text=message["content"])])
            thinking = {"type": _THINKING, _THINKING: _content([Text(text=thought)])}
            message["content"] = [thinking, *said]

    def _effort(self, quirks: Set[str]) -> JsonObject:
        effort = self.target.effort
        if effort and "nested_effort" in quirks:
            return {"reasoning": {"effort": effort}}
        if effort == "none" and "reasoning_content" in quirks:
            return {"thinking": {"type": "disabled"}}
        return {"reasoning_effort": effort} if effort else {}

    def body(self, request: ModelRequest, quirks: Set[str]) -> bytes:
        cap = "max_tokens" if "max_tokens" in quirks else "max_completion_tokens"
        fields: JsonObject = {"model": self.target.id, "stream": True, **self._effort(quirks)}
        fields[cap] = request.max_output_tokens
        if "no_stream_options" not in quirks:
            fields["stream_options"] = {"include_usage": True}
        for family, its_quirks in built_in("model family").items():
            if family in self.target.id:  # They hold whichever provider serves the model.
                quirks = {*quirks, *its_quirks}
        if request.tools:
            fields["tools"] = [
                {"type": "function", "function": tool.model_dump()} for tool in request.tools
            ]
            if request.requires_call and "no_tool_choice" not in quirks:
                fields["tool_choice"] = "required"
                # A small model would write a file in the reply that asks to read its source.
                if "local_model" in quirks:
                    fields["parallel_tool_calls"] = False
        if request.reply_schema:
            schema = {"name": "step", "schema": request.reply_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        prompt: str | list[JsonObject] = request.system
        if "takes_cache_control" in quirks and "cache_control" in quirks:
            prompt = [{"type": "text", "text": request.system, "cache_control": _CACHE}]
            if "no_automatic_cache" not in quirks:
                fields["cache_control"] = _CACHE
        system = [to_json({"role": "system", "content": prompt})] if request.system else []
        return with_list(fields, "messages", system + self._turns(request.messages, quirks))

    def _turns(self, messages: Sequence[Message], quirks: Set[str]) -> list[bytes]:
        """Encodes the history.

        Only a user message may hold images, so those of results follow the last result.
        """
        turns: list[bytes] = []
        said: list[Message] = []
        shown: list[bytes] = []
        after_results = [_FILLER_REPLY] if "no_user_after_tool" in quirks else []
        bridge: list[bytes] = []
        each = zip(messages, self.encoded.each(messages), self._shown.each(messages), strict=True)
        for message, encoded, images in each:
            if message.role == "user":
                said.append(message)
                continue
            if message.role == "assistant" and (said or shown):
                turns += [*bridge, self._user_turn(shown, said)]
                said, shown = [], []
            turns.append(encoded)
            bridge = after_results if message.role == "tool" else []
            if images:
                shown.append(images)
        return [*turns, *bridge, self._user_turn(shown, said)] if said or shown else turns

    def _user_turn(self, shown: list[bytes], said: list[Message]) -> bytes:
        """Merges user messages into one, because some chat templates refuse two in a row."""
        if len(said) == 1 and not shown:
            return self.encoded.each(said)[0]
        parts = [part for each in said for part in (Text(text="\n\n"), *self.parts(each))][1:]
        if not shown:
            return to_json(self.items("user", parts)[0])
        return with_list({"role": "user"}, "content", [*shown, *map(to_json, _content(parts))])

    def _images_of_result(self, message: Message) -> bytes:
        parts: list[Part] = []
        for part in self.parts(message) if message.role == "tool" else ():
            if isinstance(part, ToolResult) and part.images:
                parts += [Text(text=f"From the result of the call {part.call_id}:"), *part.images]
        return b",".join(map(to_json, _content(parts)))


def _content(parts: list[Part]) -> list[JsonObject]:
    text = "".join(part.text for part in parts if isinstance(part, Text))
    urls = [part.url for part in parts if isinstance(part, Image)]
    images: list[JsonObject] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"type": "text", "text": text}, *images] if text else images
