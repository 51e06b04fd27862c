"""Runs plugins' hooks. They may deny, and never widen."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakKeyDictionary

from sqlmodel import Session

from perdure import plugins
from perdure.activities.context import RunContext, WorkerContext
from perdure.activities.hook_model import PURPOSE, model_handle
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.messages import JsonObject, Message, ToolCall, ToolResult
from perdure.plugins.api import DENYING, HOOK_FACTS, Hook, HookPoint
from perdure.plugins.callbacks import CallbackError, reason
from perdure.providers.base import ModelReply, ModelRequest
from perdure.store import events, runs
from perdure.store.database import StoreUnavailable
from perdure.tools import plugin_tools
from perdure.tools.base import Invocation, Tool

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Hooks:
    at: dict[HookPoint, list[Hook]]
    veto: str | None
    """Set while a required plugin is not loaded."""


_of_job: WeakKeyDictionary[RunContext, _Hooks] = WeakKeyDictionary()
"""Looked for once in a run, so that a step without hooks costs one look-up."""


async def before_tool(
    worker: WorkerContext, context: RunContext, tool: Tool, call: Invocation
) -> str | None:
    """Why a hook refuses the call, if one does."""
    hooks = await _hooks(worker, context)
    if hooks.veto or "before_tool" not in hooks.at:
        return hooks.veto
    facts = {"tool": tool.spec.name, "arguments": call.arguments}
    facts["effect_class"] = tool.traits.effect_class.value
    return await _fire(worker, context, hooks.at["before_tool"], call.key, facts)


async def after_tool(
    worker: WorkerContext, context: RunContext, call: ToolCall, result: Message
) -> None:
    if hooks := await _watching(worker, context, "after_tool"):
        failed = any(isinstance(part, ToolResult) and part.is_error for part in result.parts)
        facts = _told(call) | {"result": result.text, "is_error": failed}
        await _fire(worker, context, hooks, call.id, facts)


async def before_model(
    worker: WorkerContext, context: RunContext, purpose: str, model: str, request: ModelRequest
) -> str | None:
    """Why a hook refuses the call, if one does. Its cost is reserved, and nothing is sent yet."""
    hooks = await _hooks(worker, context)
    why = hooks.veto
    if not why and "before_model" in hooks.at and not purpose.startswith(PURPOSE):
        messages = [
            {"role": each.role, "text": each.text, "calls": [*map(_told, each.calls)]}
            for each in request.messages
        ]
        tools = [tool.name for tool in request.tools]
        facts = {"model": model, "system": request.system, "messages": messages, "tools": tools}
        why = await _fire(worker, context, hooks.at["before_model"], purpose, facts)
    return why and f"The model call is refused: {why}."


async def after_model(
    worker: WorkerContext, context: RunContext, purpose: str, model: str, reply: ModelReply
) -> None:
    if (hooks := await _watching(worker, context, "after_model")) and not purpose.startswith(
        PURPOSE
    ):
        said = {"text": reply.message.text, "calls": [*map(_told, reply.message.calls)]}
        facts = {"model": model, "usage": reply.usage.model_dump(), **said}
        await _fire(worker, context, hooks, purpose, facts)


async def around_session(
    worker: WorkerContext,
    context: RunContext,
    moment: Literal["session_start", "turn_start", "turn_end"],
    text: str,
) -> None:
    """`text` is the message, or at the end the reply. Raises RunFailure to refuse a turn."""
    if moment == "turn_end":
        await _fire(worker, context, await _watching(worker, context, moment), "", {"text": text})
        return
    hooks = await _hooks(worker, context)
    if why := hooks.veto or await _fire(
        worker, context, hooks.at.get(moment, ()), "", {"text": text}
    ):
        raise RunFailure(Layer.AUTHORITY, f"This turn is refused: {why}.")


async def _hooks(worker: WorkerContext, context: RunContext) -> _Hooks:
    if hooks := _of_job.get(context):
        return hooks
    at: dict[HookPoint, list[Hook]] = {}
    veto = None
    for entry in await asyncio.to_thread(
        plugins.find_plugins, context.tool_env.settings, context.tool_env.project
    ):
        for hook in entry.parts.hooks:
            at.setdefault(hook.moment, []).append(hook)
        if entry.problem and entry.required:
            veto = f"the required plugin `{entry.name}` is not loaded. {entry.problem.rstrip('.')}"
        elif entry.trouble:
            await _report(worker, context, entry.trouble)
    return _of_job.setdefault(context, _Hooks(at, veto))


async def _watching(
    worker: WorkerContext, context: RunContext, moment: HookPoint
) -> Sequence[Hook]:
    try:
        return (await _hooks(worker, context)).at.get(moment, ())
    except PerdureError:  # What has happened must not fail over a mistake in the settings.
        return ()


async def _fire(
    worker: WorkerContext,
    context: RunContext,
    hooks: Sequence[Hook],
    occasion: str,
    facts: dict[str, Any],
) -> str | None:
    """The first objection, as a clause."""
    for hook in hooks:
        masker, may_deny = context.tool_env.masker(), hook.moment in DENYING
        try:
            async with model_handle(worker, context, hook, occasion) as ask:
                given = plugin_tools.context(context.tool_env) | facts
                if "ask" in HOOK_FACTS[hook.moment]:
                    given["ask"] = ask
                said = await hook.callback.call(given, hook.timeout, masker)
            if may_deny and not isinstance(said, str | None):
                raise CallbackError(f"returned a {type(said).__name__}, and not None or a reason")
        except CallbackError as trouble:
            if may_deny and isinstance(trouble.error, StoreUnavailable):
                raise trouble.error from None
            what = f"`{hook.moment}` hook of the plugin `{hook.plugin}` {trouble}"
            if may_deny:
                return f"the {what}"
            await _report(worker, context, f"The {what}.")
        else:
            if may_deny and said is not None:
                return f"the plugin `{hook.plugin}` says: {reason(said, masker) or 'no'}"
    return None


def _told(call: ToolCall) -> JsonObject:
    return {"tool": call.name, "arguments": call.arguments}


async def _report(worker: WorkerContext, context: RunContext, text: str) -> None:
    def tell_once(db: Session) -> None:
        runs.lock(db, context.id)
        if all(event.data.get("text") != text for event in events.after(db, context.id, 0)):
            events.note(db, context.id, text, ok=False)

    log.warning("%s", text)
    with suppress(Exception):  # The store is away, or the session has just been deleted.
        await worker.store.write(tell_once)
