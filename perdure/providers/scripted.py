"""A model that plays a script, for trying a contract without a key."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from perdure.core.messages import Message, Part, Text, TokenUsage, ToolResult
from perdure.providers.base import (
    AGENT_OPENING,
    JUDGE_OPENING,
    SUMMARY_OPENING,
    ErrorClass,
    ModelReply,
    ModelRequest,
    ProviderError,
    StopReason,
)
from perdure.providers.history_checks import check_history
from perdure.providers.reply_validation import make_reply, tool_call
from perdure.providers.script_file import Script, ScriptedReply
from perdure.providers.tokens import message_tokens

LAST_RESULT = "{last_result}"
_PIECE = 24


class ScriptedProvider:
    """Plays a script. It keeps no state, so a retry or another worker picks the same reply."""

    def __init__(self, name: str, script: Script) -> None:
        self._name = name
        self._script = script

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        check_history(request.messages)
        judging = request.system.startswith(JUDGE_OPENING)
        planned = self._verdict(request) if judging else self._next(request)
        await asyncio.sleep(planned.delay.total_seconds())
        reply = self._play(planned, request)
        text = reply.message.text
        for start in range(0, len(text), _PIECE):
            on_text(text[start : start + _PIECE])
            await asyncio.sleep(0)
        return reply

    def _next(self, request: ModelRequest) -> ScriptedReply:
        if request.system.startswith(SUMMARY_OPENING):
            raise ProviderError(ErrorClass.FATAL, "A scripted model writes no summaries.")
        is_agent = request.system.startswith(AGENT_OPENING)
        replies = self._of_agent(request.messages[0].text) if is_agent else self._script.replies
        given = sum(message.role == "assistant" for message in request.messages)
        if self._script.recorded and 0 < given <= len(replies):
            _require_as_recorded(replies[given - 1], request.messages)
        if given < len(replies):
            return replies[given]
        raise ProviderError(
            ErrorClass.FATAL,
            f"{self._name} has run out of replies: the run asked for reply {given + 1}. "
            + ("Add one to the script's `agent` list." if is_agent else "Add one to the script."),
        )

    def _of_agent(self, task: str) -> Sequence[ScriptedReply]:
        own = (agent.replies for agent in self._script.agents if agent.task == task)
        return next(own, self._script.agent)

    def _verdict(self, request: ModelRequest) -> ScriptedReply:
        shown = "\n".join([request.system, *(message.text for message in request.messages)])
        for verdict in self._script.judge:
            if all(text in shown for text in verdict.when):
                return ScriptedReply(say=verdict.say)
        raise ProviderError(
            ErrorClass.FATAL,
            f"{self._name} has no answer for a `judge` verifier. "
            "Put the script's list under `replies:`, and add `judge: PASS` beside it.",
        )

    def _play(self, planned: ScriptedReply, request: ModelRequest) -> ModelReply:
        last = next((m.text for m in reversed(request.messages) if m.role == "tool"), "")
        last = LAST_RESULT if self._script.recorded else last
        text = _quoting(planned.say or "", last)
        calls = [
            tool_call(name, _quoting(arguments, last))
            for call in planned.call
            for name, arguments in call.items()
        ]

        def reply(text: str, stop: StopReason, usage: TokenUsage) -> ModelReply:
            said: list[Part] = [Text(text=text)] if text else []
            return make_reply(self._name, request, [*said, *calls], stop, usage)

        whole = reply(text, StopReason(planned.stop), TokenUsage())
        size, cap = message_tokens(whole.message), request.max_output_tokens
        if size <= cap:
            return whole
        # The reply is cut as a real model's is, or a script could spend past the budget that set
        # the cap.
        return reply(
            text[: len(text) * cap // size], StopReason.LENGTH, TokenUsage(output_tokens=cap)
        )


def _require_as_recorded(planned: ScriptedReply, messages: Sequence[Message]) -> None:
    """Raises if a call fails that worked in the recording, so that a broken tool is noticed."""
    latest = max(index for index, message in enumerate(messages) if message.role == "assistant")
    parts = (part for message in messages[latest:] for part in message.parts)
    errors = {
        part.call_id: part.text for part in parts if isinstance(part, ToolResult) and part.is_error
    }
    for number, call in enumerate(messages[latest].calls, start=1):
        if call.id in errors and number not in planned.fails:
            cause = f"`{call.name}` worked in the recorded run, and now fails: {errors[call.id]}"
            raise ProviderError(ErrorClass.FATAL, cause[:2000])


def _quoting(value: Any, result: str) -> Any:
    if isinstance(value, dict):
        return {key: _quoting(item, result) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoting(item, result) for item in value]
    return value.replace(LAST_RESULT, result) if isinstance(value, str) else value
