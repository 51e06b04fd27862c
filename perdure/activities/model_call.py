"""One attempt at a model call: reserve, stream, then settle and record in one transaction."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from sqlmodel import Session
from temporalio import activity

from perdure.activities import hooks
from perdure.activities.driving import LOOK_SECONDS
from perdure.activities.guard import TryAgain, back_off
from perdure.activities.job import Desk, Job
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.masking import Masker
from perdure.core.messages import Message, Usage
from perdure.effects import budget, lifecycle, periods
from perdure.providers.base import (
    ErrorClass,
    Flaw,
    Provider,
    ProviderError,
    Reply,
    Request,
    Stop,
    UnusableReply,
)
from perdure.providers.models import Model, estimate_tokens, provider_for
from perdure.store import events, runs, takeovers
from perdure.store.database import StoreUnavailable
from perdure.store.tables import Attempt, Run
from perdure.telemetry import calls

T = TypeVar("T")

_DRAFT_SECONDS = 0.1
_TOKENS_A_SECOND = 200
"""More than most models write. Their reasoning is not streamed, so it cannot be counted."""
_LONGEST_RETRY_AFTER = 3600
_OVERFLOW_FIX = "Give the job less to read, or a model with a larger window."


@dataclass(frozen=True)
class Question(Generic[T]):
    purpose: str
    """Names the call. Its retries share the name."""
    request: Callable[[Session, Model, Flaw | None], Request]
    """Runs in the transaction that reserves its cost. It gets the flaw of the try before."""
    record: Callable[[Session, Run, Reply], T]
    """Runs in the transaction that pays for the reply, so that neither exists alone."""
    judges_to_come: int
    show_draft: bool = False
    model: str | None = None
    """In place of the run's."""
    find_flaw: Callable[[Request, Reply], Flaw | None] = lambda _request, _reply: None
    """A reply with a flaw is paid for and dropped, and the call is tried again."""


class Overflow(RunFailure):
    """The request does not fit the model's window."""


@dataclass(frozen=True)
class _Failed:
    attempt: Attempt
    model: Model
    error: ProviderError
    message: str
    """Masked."""
    heir: str | None
    """The fallback that is next in line."""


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
        await desk.store.write(_settle, attempt, Usage(), 0)
        raise RunFailure(Layer.AUTHORITY, why)
    try:
        async with _drafts(desk, job, attempt, masker, question.show_draft) as on_text:
            asking = calls.of_model(job.place, model, request, provider.complete(request, on_text))
            if job.session_id:
                asking = _unless_interrupted(desk, model, attempt, asking)
            reply = await asking
        if flaw := _only_reasoning(reply) or question.find_flaw(request, reply):
            raise UnusableReply(flaw, reply.usage)
    except ProviderError as error:
        heir = None if question.model else await asyncio.to_thread(_heir, desk, job, model)
        failed = _Failed(attempt, model, error, masker.text(error.message), heir)
        raise await desk.store.write(_setback, job, failed) from error
    masked = replace(reply, message=Message.model_validate(masker.data(reply.message.model_dump())))

    def pay_and_record(db: Session) -> T:
        run = runs.lock(db, job.id)
        paid = budget.settle(db, run, attempt.id, reply.usage, model.cost(reply.usage))
        paid.answered = True
        events.drop_drafts(db, job.id)
        return question.record(db, run, masked)

    recorded = await desk.store.write(pay_and_record)
    await hooks.after_model(desk, job, question.purpose, model.name, masked)
    return recorded


def _only_reasoning(reply: Reply) -> Flaw | None:
    is_silent = not (reply.message.text.strip() or reply.message.calls)
    return Flaw.ONLY_REASONING if is_silent and reply.stop is Stop.LENGTH else None


def _flaws(db: Session, job: Job, purpose: str) -> list[Flaw | None]:
    """Of the earlier tries at a call, oldest first."""
    if activity.info().attempt == 1:
        return []
    tries = sorted(runs.attempts(db, job.id, purpose), key=lambda attempt: attempt.created_at)
    return [next((f for f in Flaw if (each.error or "").endswith(f)), None) for each in tries]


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
            # It has not vanished, so it need not cost all that it reserved.
            written = min(attempt.output_tokens, int((time.monotonic() - began) * _TOKENS_A_SECOND))
            usage = Usage(input_tokens=attempt.input_tokens, output_tokens=written, estimated=True)
            await desk.store.write(_settle, attempt, usage, model.cost(usage))


def _settle(db: Session, attempt: Attempt, usage: Usage, micro_usd: int) -> None:
    budget.settle(db, runs.lock(db, attempt.run_id), attempt.id, usage, micro_usd)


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
        flaws = _flaws(db, job, question.purpose)
        request = question.request(db, model, flaws[-1] if flaws else None)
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
            db, run, job.contract.budget, quote, periods.limits(db, run, capped)
        )
        return replace(request, max_output_tokens=attempt.output_tokens), attempt

    return model, provider, *desk.store.write_now(reserve)


def _heir(desk: Desk, job: Job, model: Model) -> str | None:
    """Blocks."""
    try:
        heir = job.usable_model(without=model.name)[0].name
    except RunFailure:
        return None
    is_spent = heir == model.name or heir in desk.store.read_now(takeovers.given_up, job.id)
    return None if is_spent else heir


def _setback(db: Session, job: Job, failed: _Failed) -> Exception:
    """Records the error, and returns what to raise."""
    run, error, message = runs.lock(db, job.id), failed.error, failed.message
    if error.usage:
        budget.settle(db, run, failed.attempt.id, error.usage, failed.model.cost(error.usage))
    budget.settle_error(db, run, failed.attempt.id, message, maybe_billed=error.maybe_billed)
    events.drop_drafts(db, job.id)
    if error.kind is ErrorClass.OVERFLOW:
        return Overflow(Layer.PROVIDER, f"{message} {_OVERFLOW_FIX}")
    if error.kind is ErrorClass.FATAL:
        return RunFailure(Layer.PROVIDER, message)
    if error.kind is ErrorClass.RETRY:
        failures = max(1, takeovers.failures(db, job.id, failed.attempt.purpose))
        delay = max(back_off(failures), error.retry_after or 0)
        if failures > job.contract.budget.retries:
            message += f" (tried {failures} times)"
        elif delay > min(_LONGEST_RETRY_AFTER, job.contract.budget.time.total_seconds()):
            message += f" The next try could be in {delay:,.0f} s."
        else:
            events.note(db, job.id, f"{message} Trying again in {delay:.0f} s.", ok=False)
            return TryAgain(message, delay)
    if failed.heir:
        takeovers.record(db, job.id, failed.model.name, f"{message} {failed.heir} takes over.")
        return TryAgain(message, delay=0.1)
    if earlier := [name for name in takeovers.given_up(db, job.id) if name != failed.model.name]:
        message += f" It had taken over from {', '.join(earlier)}."
    return RunFailure(Layer.PROVIDER, message)


@asynccontextmanager
async def _drafts(
    desk: Desk, job: Job, attempt: Attempt, masker: Masker, wanted: bool
) -> AsyncIterator[Callable[[str], None]]:
    """Yields a sink for streamed text, which reaches watchers in batches."""
    pending: list[str] = []
    stirred, is_over = asyncio.Event(), False
    # In a conversation someone is waiting, so the first words do not wait for a batch.
    is_urgent = bool(job.session_id)

    def take(text: str) -> None:
        nonlocal is_urgent
        pending.append(text)
        if is_urgent:
            is_urgent = False
            stirred.set()

    def store(db: Session, text: str) -> None:
        runs.lock(db, attempt.run_id)
        events.add(db, attempt.run_id, events.Kind.DRAFT, attempt=attempt.id, text=text)

    async def flush_until_over() -> None:
        while wanted:
            with suppress(TimeoutError):
                await asyncio.wait_for(stirred.wait(), _DRAFT_SECONDS)
            if is_over:
                return
            stirred.clear()
            ready, held_back = masker.split_stream("".join(pending))
            pending[:] = [held_back]
            if ready:
                with suppress(PerdureError):  # A lost draft must not cost the reply.
                    await desk.store.write(store, ready)

    flushing = asyncio.create_task(flush_until_over())
    try:
        yield take
    finally:
        is_over = True
        stirred.set()
        await flushing
