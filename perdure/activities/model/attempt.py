"""One attempt at a model call: reserve, stream, then settle and record in one transaction."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import RunContext
from perdure.activities.interceptor import TryAgain
from perdure.activities.model.drafts import DraftWriter
from perdure.activities.model.retries import (
    ContextOverflow,
    FailedAttempt,
    RefusedReply,
    next_fallback,
    record_failure,
)
from perdure.activities.tools.execution import POLL_SECONDS
from perdure.connections.errors import SignInNeeded
from perdure.core.errors import Layer, RunFailure
from perdure.core.messages import Message, TokenUsage
from perdure.effects import lifecycle
from perdure.policy import budget
from perdure.providers.base import (
    ModelReply,
    ModelRequest,
    Provider,
    ProviderError,
    ReplyDefect,
    StopReason,
    UnusableReply,
)
from perdure.providers.models import Model, estimate_tokens, provider_for
from perdure.store import events, model_fallbacks, purposes, runs
from perdure.store.database import StoreUnavailable
from perdure.store.tables import AttemptRow, RunRow
from perdure.telemetry import calls
from perdure.tools.sensitive.inventory import run_masker

__all__ = ["ContextOverflow", "ModelCall", "ModelHooks", "ask_model"]

T = TypeVar("T")

_TOKENS_A_SECOND = 200
"""More than most models write. Their reasoning is not streamed, so it cannot be counted."""


@dataclass(frozen=True)
class ModelCall(Generic[T]):
    purpose: str
    """Names the call. Its retries share the name."""
    request: Callable[[Session, Model, ReplyDefect | None], ModelRequest]
    """Builds the request, in the transaction that reserves its cost. Gets the latest defect."""
    record: Callable[[Session, RunRow, ModelReply], T]
    """Runs in the transaction that pays for the reply, so that neither exists alone."""
    pending_judges: int
    show_draft: bool = False
    model: str | None = None
    """A model to use instead of the run's."""
    find_defect: Callable[[ModelRequest, ModelReply], ReplyDefect | None] = (
        lambda _request, _reply: None
    )
    """A reply with a defect is paid for and dropped, and the call is tried again."""
    may_wait_long: bool = True
    """False if the caller has little time, or can go on without a reply."""
    always_retries_defect: bool = False
    """The first reply with a defect is retried even if `budget.retries` is used up."""


@dataclass(frozen=True)
class ModelHooks:
    """What runs around a call. It is passed in, because a hook can call the model too."""

    before: Callable[[RunContext, str, str, ModelRequest], Awaitable[str | None]]
    """Gets the purpose and the model's name, and returns a reason to refuse the call."""
    after: Callable[[RunContext, str, str, ModelReply], Awaitable[None]]


class _NeedsSlot(Exception):
    """The provider limits concurrent calls, and this call does not hold a slot yet."""

    def __init__(self, provider: str, limit: int) -> None:
        self.provider, self.limit = provider, limit


async def ask_model(context: RunContext, model_call: ModelCall[T], hooks: ModelHooks) -> T:
    try:
        return await _ask(context, model_call, hooks, slot_at=None)
    except _NeedsSlot as need:
        provider, limit = need.provider, need.limit
    async with context.worker.concurrency.one(provider, limit, is_turn=bool(context.session_id)):
        if activity.is_worker_shutdown():
            raise TryAgain("Its worker is draining.", delay=0.1)
        try:
            return await _ask(context, model_call, hooks, slot_at=provider)
        except _NeedsSlot:
            raise TryAgain("Another provider has taken over.", delay=0.1) from None


async def _ask(
    context: RunContext, model_call: ModelCall[T], hooks: ModelHooks, slot_at: str | None
) -> T:
    try:
        model, provider, request, attempt = await asyncio.to_thread(
            _set_up, context, model_call, slot_at
        )
    except budget.AlreadyRecorded:
        raise TryAgain("Its reply is recorded already.", delay=0.1) from None
    masker = run_masker(context.tool_env)
    if why := await hooks.before(context, model_call.purpose, model.name, request):
        await context.store.write(_release, attempt)
        raise RunFailure(Layer.AUTHORITY, why)
    drafts = DraftWriter(context.store, attempt, masker, is_urgent=bool(context.session_id))
    try:
        async with drafts.streaming() if model_call.show_draft else nullcontext(_ignore) as on_text:
            streaming = calls.of_model(
                context.tool_env, model, request, provider.complete(request, on_text)
            )
            if context.session_id:
                streaming = _unless_interrupted(context, model, attempt, streaming)
            reply = await streaming
        if reply.stop is StopReason.REFUSED:
            # With no fallback, an agent's step stores the refusal, which then ends the agent.
            is_step = purposes.is_step_of(context.transcript_id, model_call.purpose)
            if not is_step or await _fallback(context, model_call, model):
                raise RefusedReply(model, reply)
        elif defect := _only_reasoning(reply) or model_call.find_defect(request, reply):
            raise UnusableReply(defect, reply.usage)
    except SignInNeeded:
        await context.store.write(_release, attempt)
        raise
    except ProviderError as error:
        fallback, message = (
            await _fallback(context, model_call, model),
            masker.text(error.message),
        )
        failed = FailedAttempt(
            attempt,
            model,
            error,
            message,
            fallback,
            model_call.may_wait_long,
            model_call.always_retries_defect,
        )
        raise await context.store.write(record_failure, context, failed) from error
    masked = replace(
        reply,
        message=Message.model_validate(masker.data(reply.message.model_dump())),
        stop_details=masker.text(reply.stop_details),
    )

    def pay_and_record(db: Session) -> T:
        run = runs.lock(db, context.run_id)
        paid = budget.settle(db, run, attempt.id, reply.usage, model.cost(reply.usage))
        paid.answered, paid.refused = True, reply.stop is StopReason.REFUSED
        events.drop_drafts(db, context.run_id)
        return model_call.record(db, run, masked)

    recorded = await context.store.write(pay_and_record)
    await hooks.after(context, model_call.purpose, model.name, masked)
    return recorded


def _ignore(_text: str) -> None:
    pass


async def _fallback(context: RunContext, model_call: ModelCall[T], model: Model) -> str | None:
    return None if model_call.model else await asyncio.to_thread(next_fallback, context, model)


def _only_reasoning(reply: ModelReply) -> ReplyDefect | None:
    is_silent = not (reply.message.text.strip() or reply.message.calls)
    return ReplyDefect.ONLY_REASONING if is_silent and reply.stop is StopReason.LENGTH else None


def _defects(earlier: Sequence[AttemptRow]) -> list[ReplyDefect]:
    """Returns the defects of the earlier replies, oldest first."""
    in_order = sorted(earlier, key=lambda attempt: attempt.created_at)
    return [ReplyDefect[attempt.flaw] for attempt in in_order if attempt.flaw]


async def _unless_interrupted(
    context: RunContext, model: Model, attempt: AttemptRow, work: Coroutine[Any, Any, ModelReply]
) -> ModelReply:
    """Polls the run's row, because a cancellation from Temporal waits for a heartbeat."""
    task, began = asyncio.create_task(work), time.monotonic()
    try:
        while not (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
            with suppress(StoreUnavailable):
                lifecycle.require_open(await context.store.read(runs.get, attempt.run_id))
        return task.result()
    finally:
        if task.cancel():
            # Its usage is never reported, but the time that it ran bounds what it wrote.
            written = min(attempt.output_tokens, int((time.monotonic() - began) * _TOKENS_A_SECOND))
            most = TokenUsage(input_tokens=attempt.input_tokens, output_tokens=written)
            await context.store.write(_settle_interrupted, attempt, most, model)


def _settle_interrupted(db: Session, attempt: AttemptRow, most: TokenUsage, model: Model) -> None:
    cost = model.worst_cost(most.input_tokens, most.output_tokens)
    budget.settle_unknown(db, runs.lock(db, attempt.run_id), attempt.id, most, cost)


def _release(db: Session, attempt: AttemptRow) -> None:
    budget.settle(db, runs.lock(db, attempt.run_id), attempt.id, TokenUsage(), 0)


def _set_up(
    context: RunContext, model_call: ModelCall[T], slot_at: str | None
) -> tuple[Model, Provider, ModelRequest, AttemptRow]:
    """Builds the request and reserves its cost. Blocks. The SDK is imported before the lock."""
    model, capped = context.usable_model(model_call.model)
    name = model.name.partition("/")[0]
    stated = context.tool_env.settings.config().providers.get(name)
    if stated and stated.concurrency and name != slot_at:
        raise _NeedsSlot(name, stated.concurrency)
    provider = provider_for(model, context.tool_env.settings)

    def reserve(db: Session) -> tuple[ModelRequest, AttemptRow]:
        run = runs.lock(db, context.run_id)
        lifecycle.require_open(run)
        if model_call.model is None and context.model and model.name != context.model:
            why = f"{context.model} is not set up here. {model.name} takes over."
            model_fallbacks.record(
                db, context.run_id, context.model, why
            )  # Unless its failure is on record.
        earlier = runs.attempts(db, context.run_id, model_call.purpose)
        defects = _defects(earlier)
        request = model_call.request(db, model, defects[-1] if defects else None)
        request = replace(request, may_repeat=defects.count(ReplyDefect.REPETITION) > 1)
        most = min(request.max_output_tokens, model.max_output_tokens)
        if ReplyDefect.ONLY_REASONING in defects:
            most = model.reasoning_output_tokens
        estimate = budget.CostEstimate(
            model_call.purpose,
            estimate_tokens(request),
            most,
            model.worst_cost,
            model_call.pending_judges,
        )
        attempt = budget.reserve(
            db,
            run,
            context.contract.budget,
            estimate,
            budget.period_limits(db, run, capped),
            earlier,
        )
        return replace(request, max_output_tokens=attempt.output_tokens), attempt

    return model, provider, *context.store.write_now(reserve)
