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
from perdure.activities.hook_asking import PURPOSE, model_handle
from perdure.activities.job import Desk, Job
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.messages import JsonObject, Message, ToolCall, ToolResult
from perdure.plugins.api import DENYING, HOOK_FACTS, Hook, Moment
from perdure.plugins.callbacks import Misbehaved, reason
from perdure.providers.base import Reply, Request
from perdure.store import events, runs
from perdure.store.database import StoreUnavailable
from perdure.tools import plugged
from perdure.tools.base import Call, Tool

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Hooks:
    at: dict[Moment, list[Hook]]
    veto: str | None
    """Set while a required plugin is not loaded."""


_of_job: WeakKeyDictionary[Job, _Hooks] = WeakKeyDictionary()
"""Looked for once in a run, so that a step without hooks costs one look-up."""


async def before_tool(desk: Desk, job: Job, tool: Tool, call: Call) -> str | None:
    """Why a hook refuses the call, if one does."""
    hooks = await _hooks(desk, job)
    if hooks.veto or "before_tool" not in hooks.at:
        return hooks.veto
    facts = {"tool": tool.spec.name, "arguments": call.arguments}
    facts["effect_class"] = tool.traits.effect_class.value
    return await _fire(desk, job, hooks.at["before_tool"], call.key, facts)


async def after_tool(desk: Desk, job: Job, call: ToolCall, result: Message) -> None:
    if hooks := await _watching(desk, job, "after_tool"):
        failed = any(isinstance(part, ToolResult) and part.is_error for part in result.parts)
        facts = _told(call) | {"result": result.text, "is_error": failed}
        await _fire(desk, job, hooks, call.id, facts)


async def before_model(
    desk: Desk, job: Job, purpose: str, model: str, request: Request
) -> str | None:
    """Why a hook refuses the call, if one does. Its cost is reserved, and nothing is sent yet."""
    hooks = await _hooks(desk, job)
    why = hooks.veto
    if not why and "before_model" in hooks.at and not purpose.startswith(PURPOSE):
        messages = [
            {"role": each.role, "text": each.text, "calls": [*map(_told, each.calls)]}
            for each in request.messages
        ]
        tools = [tool.name for tool in request.tools]
        facts = {"model": model, "system": request.system, "messages": messages, "tools": tools}
        why = await _fire(desk, job, hooks.at["before_model"], purpose, facts)
    return why and f"The model call is refused: {why}."


async def after_model(desk: Desk, job: Job, purpose: str, model: str, reply: Reply) -> None:
    if (hooks := await _watching(desk, job, "after_model")) and not purpose.startswith(PURPOSE):
        said = {"text": reply.message.text, "calls": [*map(_told, reply.message.calls)]}
        facts = {"model": model, "usage": reply.usage.model_dump(), **said}
        await _fire(desk, job, hooks, purpose, facts)


async def around_session(
    desk: Desk, job: Job, moment: Literal["session_start", "turn_start", "turn_end"], text: str
) -> None:
    """`text` is the message, or at the end the reply. Raises RunFailure to refuse a turn."""
    if moment == "turn_end":
        await _fire(desk, job, await _watching(desk, job, moment), "", {"text": text})
        return
    hooks = await _hooks(desk, job)
    if why := hooks.veto or await _fire(desk, job, hooks.at.get(moment, ()), "", {"text": text}):
        raise RunFailure(Layer.AUTHORITY, f"This turn is refused: {why}.")


async def _hooks(desk: Desk, job: Job) -> _Hooks:
    if hooks := _of_job.get(job):
        return hooks
    at: dict[Moment, list[Hook]] = {}
    veto = None
    for entry in await asyncio.to_thread(plugins.roster, job.place.settings, job.place.project):
        for hook in entry.parts.hooks:
            at.setdefault(hook.moment, []).append(hook)
        if entry.problem and entry.required:
            veto = f"the required plugin `{entry.name}` is not loaded. {entry.problem.rstrip('.')}"
        elif entry.trouble:
            await _report(desk, job, entry.trouble)
    return _of_job.setdefault(job, _Hooks(at, veto))


async def _watching(desk: Desk, job: Job, moment: Moment) -> Sequence[Hook]:
    try:
        return (await _hooks(desk, job)).at.get(moment, ())
    except PerdureError:  # What has happened must not fail over a mistake in the settings.
        return ()


async def _fire(
    desk: Desk, job: Job, hooks: Sequence[Hook], occasion: str, facts: dict[str, Any]
) -> str | None:
    """The first objection, as a clause."""
    for hook in hooks:
        masker, may_deny = job.place.masker(), hook.moment in DENYING
        try:
            async with model_handle(desk, job, hook, occasion) as ask:
                given = plugged.context(job.place) | facts
                if "ask" in HOOK_FACTS[hook.moment]:
                    given["ask"] = ask
                said = await hook.callback.call(given, hook.timeout, masker)
            if may_deny and not isinstance(said, str | None):
                raise Misbehaved(f"returned a {type(said).__name__}, and not None or a reason")
        except Misbehaved as trouble:
            if may_deny and isinstance(trouble.error, StoreUnavailable):
                raise trouble.error from None
            what = f"`{hook.moment}` hook of the plugin `{hook.plugin}` {trouble}"
            if may_deny:
                return f"the {what}"
            await _report(desk, job, f"The {what}.")
        else:
            if may_deny and said is not None:
                return f"the plugin `{hook.plugin}` says: {reason(said, masker) or 'no'}"
    return None


def _told(call: ToolCall) -> JsonObject:
    return {"tool": call.name, "arguments": call.arguments}


async def _report(desk: Desk, job: Job, text: str) -> None:
    def tell_once(db: Session) -> None:
        runs.lock(db, job.id)
        if all(event.data.get("text") != text for event in events.after(db, job.id, 0)):
            events.note(db, job.id, text, ok=False)

    log.warning("%s", text)
    with suppress(Exception):  # The store is away, or the session has just been deleted.
        await desk.store.write(tell_once)
