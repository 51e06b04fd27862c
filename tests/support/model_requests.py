"""A request to the stand-in model server: one view of its wire formats, and their rules."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property

from perdure.providers.base import JUDGE_OPENING

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_TIME_NOTE = re.compile(r"\[It is \w+ \d{4}-[^\]]*\](?:\n\n)?")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_UPDATES_BETA = "thinking-display-updates-2026-08-18"
_ALWAYS_THINK = ("claude-sonnet-5-6", "claude-opus-5-5", "claude-opus-5-6", "claude-fable-5-2")
_THINKS_BETWEEN_TOOLS = "claude-sonnet-5-5"


class Invalid(Exception):
    """The real service would answer 400."""


@dataclass
class Turn:
    role: str
    texts: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    """The id, the name and the arguments as JSON text."""
    results: list = field(default_factory=list)
    """The call's id and the text."""


@dataclass
class ModelRequest:
    wire: str
    headers: dict
    """By lower-case name."""
    body: dict = field(repr=False)
    size: int
    connection: int
    """The client's port, which is the same for requests that share a connection."""
    marks: dict = field(default_factory=dict)
    """Fields by which the server that answers can be told from others."""

    @cached_property
    def items(self):
        return self.body.get("input" if self.wire == "responses" else "messages") or []

    @cached_property
    def step(self):
        """How many replies the model has given so far."""
        if self.wire != "responses":
            return sum(item["role"] == "assistant" for item in self.items)
        own = [_from_model(item) for item in self.items]
        return sum(now and not before for before, now in zip([False, *own], own, strict=False))

    @cached_property
    def turns(self):
        """Without the notes of the time, which differ in every conversation."""
        read = {"chat": _chat_turns, "responses": _responses_turns, "anthropic": _anthropic_turns}
        turns = list((read | {"ollama": _ollama_turns})[self.wire](self.items))
        for turn in turns:
            turn.texts = [_TIME_NOTE.sub("", t) for t in turn.texts if not _TIME_NOTE.fullmatch(t)]
        return turns

    @property
    def time_notes(self):
        return _TIME_NOTE.findall(json.dumps(self.items))

    @property
    def system(self):
        if self.wire in ("chat", "ollama"):
            return "".join(_text(m["content"]) for m in self.items if m["role"] == "system")
        return _text(self.body.get("instructions") or self.body.get("system"))

    @property
    def is_judge(self):
        return self.system.startswith(JUDGE_OPENING)

    @property
    def text(self):
        """Everything that the model is told, apart from the tools' definitions."""
        lines = [self.system]
        for turn in self.turns:
            lines += [text for _, text in turn.results] + turn.texts
            lines += [f"{name} {arguments}" for _, name, arguments in turn.calls]
        return "\n".join(lines)

    @property
    def tool_results(self):
        return [text for turn in self.turns for _, text in turn.results]

    @property
    def images(self):
        """The base64 of each image that the model is shown."""
        return re.findall(r'(?:;base64,|"data": ")([\w+/=]+)"', json.dumps(self.items))

    @property
    def tools(self):
        """The names of the tools on offer."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def max_tokens(self):
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        stated = (self.body[name] for name in names if name in self.body)
        return next(stated, self.body.get("options", {}).get("num_predict"))

    @property
    def shows_updates(self):
        """Whether Claude's notes between calls come with their text."""
        thinking = self.body.get("thinking", {})
        return thinking.get("type") == "between_tools" or "display" in thinking

    def signature(self, thought, position=None):
        """Binds a thought to its text, and to all that came before the message at `position`."""
        prefix = [self.body.get("system"), self.body.get("tools"), self.items[:position]]
        return f"{digest(thought)}.{digest(prefix)}"

    def validate(self):
        is_vertex = "anthropic_version" in self.body
        _require(bool(self.body.get("model")) != is_vertex, "model: Required, except on Vertex")
        _require(self.items, "messages: at least one message is required")
        _require(self.body.get("tools") != [], "tools: empty array")
        for name in self.tools:
            _require(_NAME.fullmatch(name), f"tools: invalid name {name!r}")
        _check_pairs(self.turns)
        checks = {"chat": _check_chat, "responses": _check_responses, "anthropic": _check_anthropic}
        (checks | {"ollama": _check_ollama})[self.wire](self)


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _from_model(item):
    return item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning")


def _chat_turns(messages):
    for message in messages:
        text = _text(message.get("content"))
        if message["role"] == "tool":
            yield Turn("user", results=[(message["tool_call_id"], text)])
        elif message["role"] != "system":
            calls = [
                (call["id"], call["function"]["name"], call["function"]["arguments"])
                for call in message.get("tool_calls", [])
            ]
            yield Turn(message["role"], [text] if text else [], calls)


def _ollama_turns(messages):
    for turn in _chat_turns(messages):
        turn.calls = [(id_, name, json.dumps(arguments)) for id_, name, arguments in turn.calls]
        yield turn


def _responses_turns(items):
    turns = []
    for item in items:
        role = "assistant" if _from_model(item) else "user"
        if role == "user" or not turns or turns[-1].role == "user":
            turns.append(Turn(role))
        if item.get("type") == "function_call":
            turns[-1].calls.append((item["call_id"], item["name"], item["arguments"]))
        elif item.get("type") == "function_call_output":
            turns[-1].results.append((item["call_id"], _text(item["output"])))
        elif item.get("type") != "reasoning":
            turns[-1].texts.append(_text(item["content"]))
    return turns


def _anthropic_turns(messages):
    for message in messages:
        turn = Turn(message["role"])
        for block in _blocks(message):
            if block["type"] == "text":
                turn.texts.append(block["text"])
            elif block["type"] == "tool_use":
                turn.calls.append((block["id"], block["name"], json.dumps(block["input"])))
            elif block["type"] == "tool_result":
                turn.results.append((block["tool_use_id"], _text(block.get("content"))))
        yield turn


def _require(condition, message):
    if not condition:
        raise Invalid(message)


def _check_pairs(turns):
    seen, waiting = set(), set()
    for turn in turns:
        for call_id, _ in turn.results:
            _require(call_id in waiting, f"No tool call found for the result {call_id}")
            waiting.remove(call_id)
        if turn.texts or turn.role == "assistant":
            _require(not waiting, f"No tool result found for the calls {sorted(waiting)}")
        for call_id, name, arguments in turn.calls:
            _require(_NAME.fullmatch(call_id) and len(call_id) <= 40, f"Invalid id {call_id!r}")
            _require(call_id not in seen, f"Tool call ids must be unique: {call_id}")
            _require(_NAME.fullmatch(name), f"Invalid tool name {name!r}")
            _require(isinstance(json.loads(arguments), dict), "Arguments must be an object")
            seen.add(call_id)
            waiting.add(call_id)
    _require(not waiting, f"No tool result found for the calls {sorted(waiting)}")


def _check_ollama(request):
    think = request.body.get("think", False)
    _require(think in (True, False, "low", "medium", "high", "max"), "invalid think value")
    for message in request.items:
        _require(isinstance(message["content"], str), "cannot unmarshal content of type string")


def _check_chat(request):
    for message in request.items:
        _require(message.get("tool_calls") != [], "tool_calls: empty array")
        if details := message.get("reasoning_details"):
            signed = {each.get("id") for each in details if each["type"] == "reasoning.encrypted"}
            first = message.get("tool_calls", [{}])[0].get("id")
            is_missing = first and "gemini" in request.body["model"] and first not in signed
            _require(not is_missing, "Function call is missing a thought_signature.")
        has_content = message.get("content") or message.get("tool_calls")
        _require(has_content, "A message must have either content or tool_calls")
        if message["role"] != "user" and isinstance(message["content"], list):
            kinds = {part["type"] for part in message["content"]}
            _require("image_url" not in kinds, "Image URLs are only allowed for the role 'user'")


def _check_responses(request):
    _require((request.max_tokens or 16) >= 16, "max_output_tokens: must be at least 16")
    for item, following in zip(request.items, [*request.items[1:], {}], strict=True):
        if item.get("type") != "reasoning":
            continue
        verified = item.get("encrypted_content") == digest(item["summary"])
        _require(verified, f"The encrypted content for item {item['id']} could not be verified.")
        _require(
            _from_model(following) and following.get("id"),
            f"Item '{item['id']}' of type 'reasoning' was provided without its required "
            "following item.",
        )


def _check_thinking(request):
    thinking, model = request.body.get("thinking", {}), request.body.get("model")
    kind = thinking.get("type")
    if kind == "disabled" and model == _THINKS_BETWEEN_TOOLS:
        raise Invalid(
            'To turn thinking off on this model, send "thinking": {"type": "between_tools"} '
            'instead of {"type": "disabled"}.'
        )
    if kind in ("disabled", "between_tools"):
        is_taken = (
            model not in _ALWAYS_THINK if kind == "disabled" else model == _THINKS_BETWEEN_TOOLS
        )
        _require(is_taken, f'"thinking.type.{kind}" is not supported for this model.')
        for name in thinking.keys() - {"type"}:
            raise Invalid(f"thinking.{kind}.{name}: Extra inputs are not permitted")
    if thinking.get("display") == "updates":
        opted_in = _UPDATES_BETA in request.headers.get("anthropic-beta", "")
        _require(opted_in, f"thinking.{kind}.display: Input should be 'summarized', 'omitted'")
    effort = request.body.get("output_config", {}).get("effort", "low")
    _require(effort in ("low", "medium", "high", "xhigh", "max"), "output_config.effort: invalid")


def _check_anthropic(request):
    versioned = "anthropic-version" in request.headers or "anthropic_version" in request.body
    _require(versioned, "anthropic-version: header is required")
    _require("max_tokens" in request.body, "max_tokens: Field required")
    _check_thinking(request)
    thinking = request.body.get("thinking", {})
    if thinking.get("type") == "enabled":
        fits = 1024 <= thinking["budget_tokens"] < request.max_tokens
        _require(fits, "thinking.budget_tokens: must be at least 1024 and less than `max_tokens`")
    lenient = "block_binding" in thinking
    if lenient:
        opted_in = _BINDING_BETA in request.headers.get("anthropic-beta", "")
        _require(opted_in, "thinking.block_binding: Extra inputs are not permitted")
    if "system" in request.body:
        _require(request.system.strip(), "system: text content blocks must be non-empty")
    for position, message in enumerate(request.items):
        _require(message["content"], f"messages.{position}: must have non-empty content")
        for block in _blocks(message):
            if block["type"] == "text":
                _require(block["text"].strip(), "text content blocks must contain non-whitespace")
            elif block["type"] == "tool_result" and block.get("is_error"):
                _require(block.get("content"), "content cannot be empty if `is_error` is true")
            elif block["type"] == "thinking":
                invalid = f"messages.{position}.content.0: Invalid `signature` in `thinking` block."
                _require(block["signature"].startswith(digest(block["thinking"]) + "."), invalid)
                _require(
                    lenient or block["signature"] == request.signature(block["thinking"], position),
                    f"{invalid} The block is bound to a different conversation. Remove the block, "
                    'or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".',
                )
