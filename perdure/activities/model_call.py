"""One attempt at a model call: reserve, stream, then settle and record in one transaction."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from sqlmodel import Session
from temporalio import activity

from perdure.activities import hooks
from perdure.activities.drafts import DraftWriter
from perdure.activities.driving import LOOK_SECONDS
from perdure.activities.guard import TryAgain
from perdure.activities.job import Desk, Job
from perdure.activities.model_failures import (
    FailedAttempt,
    Overflow,
    RefusedReply,
    next_fallback,
    record_failure,
)
from perdure.core.errors import Layer, RunFailure
from perdure.core.messages import Message, Usage
from perdure.effects import budget, lifecycle, periods
from perdure.providers.base import (
    Flaw,
    Provider,
    ProviderError,
    Reply,
    Request,
    Stop,
    UnusableReply,
)
from perdure.providers.models import Model, estimate_tokens, provider_for
from perdure.store import events, purposes, runs, takeovers
from perdure.store.database import StoreUnavailable
from perdure.store.tables import Attempt, Run
from perdure.telemetry import calls

__all__ = ["Overflow", "Question", "ask_model"]

T = TypeVar("T")

_TOKENS_A_SECOND = 200
"""More than most models write. Their reasoning is not streamed, so it cannot be counted."""


@dataclass(frozen=True)
class Question(Generic[T]):
    purpose: str
    """Names the call. Its retries share the name."""
    request: Callable[[Session, Model, Flaw | None], Request]
    """Runs in the transaction that reserves its cost. It gets the latest flaw of a try."""
    record: Callable[[Session, Run, Reply], T]
    """Runs in the transaction that pays for the reply, so that neither exists alone."""
    judges_to_come: int
    show_draft: bool = False
    model: str | None = None
    """In place of the run's."""
    find_flaw: Callable[[Request, Reply], Flaw | None] = lambda _request, _reply: None
    """A reply with a flaw is paid for and dropped, and the call is tried again."""
    may_wait_long: bool = True
    """False if the caller has little time, or can go on without a reply."""
    always_asks_again: bool = False
    """The first reply with a flaw is asked for again even if `budget.retries` is used up."""


class _NeedsSeat(Exception):
    """The provider has a limit. Nothing is reserved until the call has its place."""

    def __init__(self, provider: str, limit: int) -> None:
        self.provider, self.limit = provider, limit


async def ask_model(desk: Desk, job: Job, question: Question[T]) -> T:
    try:
        return await _ask(desk, job, question, seated_at=None)
    except _NeedsSeat as need:
        provider, limit = need.provider, need.limit
    async with desk.seats.one(provider, limit, is_turn=bool(job.session_id)):
        if activity.is_worker_shutdown():
            raise TryAgain("Its worker is draining.", delay=0.1)
        try:
            return await _ask(desk, job, question, seated_at=provider)
        except _NeedsSeat:
            raise TryAgain("Another provider has taken over.", delay=0.1) from None


async def _ask(desk: Desk, job: Job, question: Question[T], seated_at: str | None) -> T:
    try:
        model, provider, request, attempt = await asyncio.to_thread(
            _set_up, desk, job, question, seated_at
        )
    except budget.Answered:
        raise TryAgain("Its reply is recorded already.", delay=0.1) from None
    masker = job.place.masker()
    if why := await hooks.before_model(desk, job, question.purpose, model.name, request):
        await desk.store.write(_release, attempt)
        raise RunFailure(Layer.AUTHORITY, why)
    drafts = DraftWriter(desk.store, attempt, masker, is_urgent=bool(job.session_id))
    try:
        async with drafts.streaming() if question.show_draft else nullcontext(_ignore) as on_text:
            asking = calls.of_model(job.place, model, request, provider.complete(request, on_text))
            if job.session_id:
                asking = _unless_interrupted(desk, model, attempt, asking)
            reply = await asking
        if reply.stop is Stop.REFUSED:
            # An agent's step records a refusal that stands, and ends the agent with it.
            is_step = purposes.is_step_of(job.transcript_id, question.purpose)
            if not is_step or await _fallback(desk, job, question, model):
                raise RefusedReply(model, reply)
        elif flaw := _only_reasoning(reply) or question.find_flaw(request, reply):
            raise UnusableReply(flaw, reply.usage)
    except ProviderError as error:
        fallback, message = await _fallback(desk, job, question, model), masker.text(error.message)
        failed = FailedAttempt(
            attempt,
            model,
            error,
            message,
            fallback,
            question.may_wait_long,
            question.always_asks_again,
        )
        raise await desk.store.write(record_failure, job, failed) from error
    masked = replace(
        reply,
        message=Message.model_validate(masker.data(reply.message.model_dump())),
        stop_details=masker.text(reply.stop_details),
    )

    def pay_and_record(db: Session) -> T:
        run = runs.lock(db, job.id)
        paid = budget.settle(db, run, attempt.id, reply.usage, model.cost(reply.usage))
        paid.answered, paid.refused = True, reply.stop is Stop.REFUSED
        events.drop_drafts(db, job.id)
        return question.record(db, run, masked)

    recorded = await desk.store.write(pay_and_record)
    await hooks.after_model(desk, job, question.purpose, model.name, masked)
    return recorded


def _ignore(_text: str) -> None:
    pass


async def _fallback(desk: Desk, job: Job, question: Question[T], model: Model) -> str | None:
    return None if question.model else await asyncio.to_thread(next_fallback, desk, job, model)


def _only_reasoning(reply: Reply) -> Flaw | None:
    is_silent = not (reply.message.text.strip() or reply.message.calls)
    return Flaw.ONLY_REASONING if is_silent and reply.stop is Stop.LENGTH else None


def _flaws(earlier: Sequence[Attempt]) -> list[Flaw]:
    """Oldest first."""
    in_order = sorted(earlier, key=lambda attempt: attempt.created_at)
    return [Flaw[attempt.flaw] for attempt in in_order if attempt.flaw]


async def _unless_interrupted(
    desk: Desk, model: Model, attempt: Attempt, work: Coroutine[Any, Any, Reply]
) -> Reply:
    """Looks at the run's row, because a cancellation from Temporal waits for a heartbeat."""
    task, began = asyncio.create_task(work), time.monotonic()
    try:
        while not (await asyncio.wait([task], timeout=LOOK_SECONDS))[0]:
            with suppress(StoreUnavailable):
                lifecycle.require_open(await desk.store.read(runs.get, attempt.run_id))
        return task.result()
    finally:
        if task.cancel():
            # Its usage is never reported, but the time that it ran bounds what it wrote.
            written = min(attempt.output_tokens, int((time.monotonic() - began) * _TOKENS_A_SECOND))
            most = Usage(input_tokens=attempt.input_tokens, output_tokens=written)
            await desk.store.write(_settle_interrupted, attempt, most, model)


def _settle_interrupted(db: Session, attempt: Attempt, most: Usage, model: Model) -> None:
    cost = model.worst_cost(most.input_tokens, most.output_tokens)
    budget.settle_unknown(db, runs.lock(db, attempt.run_id), attempt.id, most, cost)


def _release(db: Session, attempt: Attempt) -> None:
    budget.settle(db, runs.lock(db, attempt.run_id), attempt.id, Usage(), 0)


def _set_up(
    desk: Desk, job: Job, question: Question[T], seated_at: str | None
) -> tuple[Model, Provider, Request, Attempt]:
    """Blocks. The SDK is imported before the transaction, which must not wait for that."""
    model, capped = job.usable_model(question.model)
    name = model.name.partition("/")[0]
    stated = job.place.settings.config().providers.get(name)
    if stated and stated.concurrency and name != seated_at:
        raise _NeedsSeat(name, stated.concurrency)
    provider = provider_for(model, job.place.settings)

    def reserve(db: Session) -> tuple[Request, Attempt]:
        run = runs.lock(db, job.id)
        lifecycle.require_open(run)
        if question.model is None and job.model and model.name != job.model:
            why = f"{job.model} is not set up here. {model.name} takes over."
            takeovers.record(db, job.id, job.model, why)  # Unless its failure is on record.
        earlier = runs.attempts(db, job.id, question.purpose)
        flaws = _flaws(earlier)
        request = question.request(db, model, flaws[-1] if flaws else None)
        request = replace(request, may_repeat=flaws.count(Flaw.REPETITION) > 1)
        most = min(request.max_output_tokens, model.max_output_tokens)
        if Flaw.ONLY_REASONING in flaws:
            most = model.reasoning_output_tokens
        quote = budget.Quote(
            question.purpose,
            estimate_tokens(request),
            most,
            model.worst_cost,
            question.judges_to_come,
        )
        attempt = budget.reserve(
            db, run, job.contract.budget, quote, periods.limits(db, run, capped), earlier
        )
        return replace(request, max_output_tokens=attempt.output_tokens), attempt

    return model, provider, *desk.store.write_now(reserve)
