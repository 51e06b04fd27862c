"""Runs the hooks of plugins. A hook can deny a call, and can never allow one."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakKeyDictionary

from sqlmodel import Session

from perdure import plugins
from perdure.activities.context import RunContext
from perdure.activities.interceptor import TryAgain
from perdure.activities.model.attempt import ModelCall, ModelHooks, ask_model
from perdure.contracts.model import JudgeCheck
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.ids import derived_id
from perdure.core.messages import JsonObject, Message, ToolCall, ToolResult
from perdure.providers.base import ModelReply, ModelRequest
from perdure.registry.callbacks import CallbackError, reason
from perdure.registry.plugin import DENYING, HOOK_FACTS, Hook, HookPoint
from perdure.store import events, runs
from perdure.store.database import StoreUnavailable
from perdure.store.tables import RunRow
from perdure.tools import plugin_tools
from perdure.tools.base import Invocation, Tool
from perdure.tools.sensitive.inventory import run_masker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Hooks:
    at: dict[HookPoint, list[Hook]]
    denial: str | None
    """Set while a required plugin is not loaded."""


_by_run: WeakKeyDictionary[RunContext, _Hooks] = WeakKeyDictionary()
"""Hooks are found once for each run, so that a step without hooks costs one look-up."""


async def before_tool(context: RunContext, tool: Tool, call: Invocation) -> str | None:
    """Why a hook refuses the call, if one does."""
    hooks = await _hooks(context)
    if hooks.denial or "before_tool" not in hooks.at:
        return hooks.denial
    facts = {"tool": tool.spec.name, "arguments": call.arguments}
    facts["effect_class"] = tool.traits.effect_class.value
    return await _run_hooks(context, hooks.at["before_tool"], call.key, facts)


async def has_tool_hooks(context: RunContext) -> bool:
    return not (await _hooks(context)).at.keys().isdisjoint(("before_tool", "after_tool"))


async def after_tool(context: RunContext, call: ToolCall, result: Message) -> None:
    if hooks := await _observers(context, "after_tool"):
        failed = any(isinstance(part, ToolResult) and part.is_error for part in result.parts)
        facts = _call_facts(call) | {"result": result.text, "is_error": failed}
        await _run_hooks(context, hooks, call.id, facts)


async def before_model(
    context: RunContext, purpose: str, model: str, request: ModelRequest
) -> str | None:
    """Why a hook refuses the call, if one does. Its cost is reserved, and nothing is sent yet."""
    hooks = await _hooks(context)
    why = hooks.denial
    if not why and "before_model" in hooks.at and not purpose.startswith(PURPOSE):
        messages = [
            {"role": each.role, "text": each.text, "calls": [*map(_call_facts, each.calls)]}
            for each in request.messages
        ]
        tools = [tool.name for tool in request.tools]
        facts = {"model": model, "system": request.system, "messages": messages, "tools": tools}
        why = await _run_hooks(context, hooks.at["before_model"], purpose, facts)
    return why and f"The model call is refused: {why}."


async def after_model(context: RunContext, purpose: str, model: str, reply: ModelReply) -> None:
    if (hooks := await _observers(context, "after_model")) and not purpose.startswith(PURPOSE):
        replied = {"text": reply.message.text, "calls": [*map(_call_facts, reply.message.calls)]}
        facts = {"model": model, "usage": reply.usage.model_dump(), **replied}
        await _run_hooks(context, hooks, purpose, facts)


MODEL_HOOKS = ModelHooks(before_model, after_model)


async def around_session(
    context: RunContext,
    moment: Literal["session_start", "turn_start", "turn_end"],
    text: str,
) -> None:
    """`text` is the message, or at the end the reply. Raises RunFailure to refuse a turn."""
    if moment == "turn_end":
        await _run_hooks(context, await _observers(context, moment), "", {"text": text})
        return
    hooks = await _hooks(context)
    if why := hooks.denial or await _run_hooks(
        context, hooks.at.get(moment, ()), "", {"text": text}
    ):
        raise RunFailure(Layer.AUTHORITY, f"This turn is refused: {why}.")


async def _hooks(context: RunContext) -> _Hooks:
    if hooks := _by_run.get(context):
        return hooks
    at: dict[HookPoint, list[Hook]] = {}
    denial = None
    for entry in await asyncio.to_thread(
        plugins.find_plugins, context.tool_env.settings, context.tool_env.project
    ):
        for hook in entry.parts.hooks:
            at.setdefault(hook.moment, []).append(hook)
        if entry.problem and entry.required:
            denial = (
                f"the required plugin `{entry.name}` is not loaded. {entry.problem.rstrip('.')}"
            )
        elif entry.load_error:
            await _report(context, entry.load_error)
    return _by_run.setdefault(context, _Hooks(at, denial))


async def _observers(context: RunContext, moment: HookPoint) -> Sequence[Hook]:
    try:
        return (await _hooks(context)).at.get(moment, ())
    except PerdureError:  # A mistake in the settings must not fail a call that has ended.
        return ()


async def _run_hooks(
    context: RunContext,
    hooks: Sequence[Hook],
    occasion: str,
    facts: dict[str, Any],
) -> str | None:
    """Runs the hooks in order. Returns the first one's reason to deny, as a clause."""
    for hook in hooks:
        masker, may_deny = run_masker(context.tool_env), hook.moment in DENYING
        try:
            async with model_handle(context, hook, occasion) as ask:
                given = plugin_tools.context(context.tool_env) | facts
                if "ask" in HOOK_FACTS[hook.moment]:
                    given["ask"] = ask
                returned = await hook.callback.call(given, hook.timeout, masker)
            if may_deny and not isinstance(returned, str | None):
                raise CallbackError(
                    f"returned a {type(returned).__name__}, and not None or a reason"
                )
        except CallbackError as failure:
            if may_deny and isinstance(failure.error, StoreUnavailable):
                raise failure.error from None
            what = f"`{hook.moment}` hook of the plugin `{hook.plugin}` {failure}"
            if may_deny:
                return f"the {what}"
            await _report(context, f"The {what}.")
        else:
            if may_deny and returned is not None:
                return f"the plugin `{hook.plugin}` says: {reason(returned, masker) or 'no'}"
    return None


def _call_facts(call: ToolCall) -> JsonObject:
    return {"tool": call.name, "arguments": call.arguments}


async def _report(context: RunContext, text: str) -> None:
    def note_once(db: Session) -> None:
        runs.lock(db, context.run_id)
        if all(event.data.get("text") != text for event in events.after(db, context.run_id, 0)):
            events.note(db, context.run_id, text, ok=False)

    log.warning("%s", text)
    with suppress(Exception):  # The store is unreachable, or the session was deleted.
        await context.store.write(note_once)


PURPOSE = "hook/"
"""Starts the purpose of a model call that a hook makes. Such a call runs no hooks."""
LONGEST_PROMPT = 1_000_000

_SYSTEM = "Answer the question."


@asynccontextmanager
async def model_handle(
    context: RunContext, hook: Hook, occasion: str
) -> AsyncIterator[Callable[..., str]]:
    """Yields `ask`, with which a hook's thread calls the run's model until the hook ends."""
    loop, is_over = asyncio.get_running_loop(), False
    asking: set[asyncio.Task[Any]] = set()

    async def complete(system: str, prompt: str, max_tokens: int) -> str:
        if is_over:
            raise TimeoutError("`ask` works only until its hook returns or runs out of time.")
        asking.update(filter(None, [asyncio.current_task()]))
        mask = run_masker(context.tool_env).text
        request = ModelRequest(mask(system), [Message.user(mask(prompt))], [], max_tokens)
        key = derived_id(hook.moment, occasion, request.system, mask(prompt), max_tokens)
        checks = () if occasion.startswith("judge/") else context.contract.verifier
        judges = sum(isinstance(check, JudgeCheck) for check in checks)
        return await _answer(context, f"{PURPOSE}{hook.plugin}/{key}", request, judges)

    def ask(prompt: str, *, system: str = _SYSTEM, max_tokens: int = 1024) -> str:
        if not (prompt.strip() and len(prompt) + len(system) <= LONGEST_PROMPT and max_tokens > 0):
            raise ValueError(f"`ask` takes 1 to {LONGEST_PROMPT:,} characters, and some tokens.")
        return asyncio.run_coroutine_threadsafe(complete(system, prompt, max_tokens), loop).result()

    try:
        yield ask
    finally:
        is_over = True
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)


async def _answer(context: RunContext, purpose: str, request: ModelRequest, judges: int) -> str:
    def keep(db: Session, _run: RunRow, reply: ModelReply) -> str:
        text = runs.attempts(db, context.run_id, purpose)[0].answer = reply.message.text
        return text

    model_call = ModelCall(purpose, lambda *_: request, keep, judges, may_wait_long=False)
    while True:
        for attempt in await context.store.read(runs.attempts, context.run_id, purpose):
            if attempt.answer is not None:
                return attempt.answer
        try:
            return await ask_model(context, model_call, MODEL_HOOKS)
        except TryAgain as failed_attempt:  # `budget.retries` bounds these.
            await asyncio.sleep(failed_attempt.delay)
