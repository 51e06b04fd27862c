"""Calls of models and tools, in OpenTelemetry's GenAI conventions."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from perdure.core import audit
from perdure.core.clock import now
from perdure.core.masking import Masker
from perdure.core.messages import Message, Part, Text, TokenUsage, ToolCall, ToolResult
from perdure.core.states import EffectRole
from perdure.providers.base import ModelReply, ModelRequest, ProviderError, StopReason
from perdure.providers.models import Model
from perdure.telemetry import metrics, spans
from perdure.telemetry.metrics import Metric
from perdure.tools.base import Invocation, InvocationResult, Tool, ToolEnvironment
from perdure.tools.sensitive.inventory import run_masker

_LONGEST_CONTENT = 100_000
_FINISHES = {StopReason.DONE: "stop", StopReason.REFUSED: "content_filter"}


async def of_model(
    tool_env: ToolEnvironment, model: Model, request: ModelRequest, asking: Awaitable[ModelReply]
) -> ModelReply:
    if not (spans.is_on() or metrics.is_on()):
        return await asking
    provider = model.name.partition("/")[0]
    labels = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": (model.profile and model.profile.telemetry_name) or provider,
        "gen_ai.request.model": model.id,
    }
    with spans.timed(f"chat {model.id}", tool_env.run_id, tool_env.transcript_id, labels) as span:
        span.is_client = True
        span.attributes["gen_ai.request.max_tokens"] = request.max_output_tokens
        span.attributes["gen_ai.conversation.id"] = tool_env.session_id
        try:
            reply = await asking
        except ProviderError as error:
            span.error = error.kind.value
            if error.usage:
                _record_usage(span, labels, error.usage)
            raise
        finally:
            seconds = (now() - span.began).total_seconds()
            metrics.record(Metric.DURATION, seconds, {**labels, "error.type": span.error})
        _record_usage(span, labels, reply.usage)
        finish = _finish_of(reply)
        span.attributes["gen_ai.response.finish_reasons"] = [finish]
        if spans.wants_content():
            system = [{"type": "text", "content": request.system}]
            span.attributes |= _content(
                run_masker(tool_env),
                {
                    "gen_ai.system_instructions": system,
                    "gen_ai.input.messages": list(map(_message, _newest(request.messages))),
                    "gen_ai.output.messages": [_message(reply.message) | {"finish_reason": finish}],
                },
            )
        return reply


@asynccontextmanager
async def tool_span(
    tool: Tool, call: Invocation, role: EffectRole = EffectRole.CALL
) -> AsyncIterator[Callable[[InvocationResult], None]]:
    """Times a tool's run and logs its refusal. Yields a function that traces the result."""
    name, tool_env = tool.spec.name, call.tool_env
    facts: dict[str, str | None] = {"perdure.effect.id": call.effect_id}
    if role is EffectRole.CALL:
        facts |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    title = {
        EffectRole.CALL: f"execute_tool {name}",
        EffectRole.UNDO: f"undo {name}",
        EffectRole.DELIVERY: "deliver",
    }
    try:
        with spans.timed(title[role], tool_env.run_id, tool_env.transcript_id, facts) as span:
            yield partial(_trace_result, span, call)
    except audit.Refusal as error:
        await audit.refusal(str(error))
        raise


def _trace_result(span: spans.Span, call: Invocation, result: InvocationResult) -> None:
    span.error = "tool_error" if result.is_error else None
    if spans.wants_content():
        content = {
            "gen_ai.tool.call.arguments": call.arguments,
            "gen_ai.tool.call.result": result.text,
        }
        span.attributes |= _content(run_masker(call.tool_env), content)


def _record_usage(span: spans.Span, labels: dict[str, str], usage: TokenUsage) -> None:
    metrics.record(Metric.TOKENS, usage.input_tokens, labels | {"gen_ai.token.type": "input"})
    metrics.record(Metric.TOKENS, usage.output_tokens, labels | {"gen_ai.token.type": "output"})
    span.attributes |= {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


def _finish_of(reply: ModelReply) -> str:
    if reply.stop is StopReason.DONE and reply.message.calls:
        return "tool_call"
    return _FINISHES.get(reply.stop, reply.stop.value)


def _newest(messages: Iterable[Message]) -> list[Message]:
    """The messages since the last reply.

    Earlier spans have the rest, which grows with each step.
    """
    newest: list[Message] = []
    for message in messages:
        newest = [] if message.role == "assistant" else [*newest, message]
    return newest


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": [*filter(None, map(_part, message.parts))]}


def _part(part: Part) -> dict[str, Any] | None:
    match part:
        case Text():
            return {"type": "text", "content": part.text}
        case ToolCall():
            return {
                "type": "tool_call",
                "id": part.id,
                "name": part.name,
                "arguments": part.arguments,
            }
        case ToolResult():
            return {"type": "tool_call_response", "id": part.call_id, "response": part.text}
    return None


def _content(masker: Masker, values: dict[str, Any]) -> dict[str, str]:
    return {
        name: json.dumps(masker.data(value), ensure_ascii=False)[:_LONGEST_CONTENT]
        for name, value in values.items()
    }
