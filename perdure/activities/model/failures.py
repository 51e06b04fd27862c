"""Records a failed attempt at a model call, and chooses a retry, a fallback or failure."""

from dataclasses import dataclass

from sqlmodel import Session

from perdure.activities.context import RunContext, WorkerContext
from perdure.activities.interceptor import TryAgain
from perdure.activities.model.retries import RetryContext, decide
from perdure.core.errors import Layer, RunFailure
from perdure.core.states import RunCause
from perdure.policy import budget
from perdure.providers.base import ErrorClass, ModelReply, ProviderError, ReplyDefect, UnusableReply
from perdure.providers.failures import EarlyDisconnect
from perdure.providers.models import Model
from perdure.store import events, model_fallbacks, runs
from perdure.store.tables import AttemptRow, RunRow

_OVERFLOW_FIX = "Give the job less to read, or a model with a larger window."
_REASONING_FIX = (
    "Raise the model's `max_output_tokens` or the budget, or lower its `reasoning_effort`."
)


class ContextOverflow(RunFailure):
    """The request does not fit the model's window."""


class RefusedReply(ProviderError):
    """The model or its provider declined to answer. It is paid for, and not asked again."""

    def __init__(self, model: Model, reply: ModelReply) -> None:
        why = (reply.stop_details or reply.message.text).strip()[:500]
        message = f"{model.name} refused the request. {why}".strip()
        super().__init__(ErrorClass.FATAL, message, maybe_billed=True, usage=reply.usage)


@dataclass(frozen=True)
class FailedAttempt:
    attempt: AttemptRow
    model: Model
    error: ProviderError
    message: str
    """Masked."""
    fallback: str | None
    """The model that is next in line."""
    may_wait_long: bool
    always_asks_again: bool


def next_fallback(worker: WorkerContext, context: RunContext, model: Model) -> str | None:
    """Blocks."""
    try:
        name = context.usable_model(without=model.name)[0].name
    except RunFailure:
        return None
    is_spent = name == model.name or name in worker.store.read_now(
        model_fallbacks.given_up, context.id
    )
    return None if is_spent else name


def record_failure(db: Session, context: RunContext, failed: FailedAttempt) -> Exception:
    """Returns what to raise."""
    run, error, message = runs.lock(db, context.id), failed.error, failed.message
    if isinstance(error, EarlyDisconnect) and not _was_resent(db, failed.attempt):
        # With no error on its row, it counts against the caps but not as a retry.
        budget.charge_unreported(run, [runs.attempt(db, failed.attempt.id)])
        return TryAgain(message, delay=0.1)
    if error.usage:
        budget.settle(db, run, failed.attempt.id, error.usage, failed.model.cost(error.usage))
    may_cost = error.maybe_billed or error.usage is not None
    attempt = budget.settle_error(db, run, failed.attempt.id, message, maybe_billed=may_cost)
    flaw = error.flaw if isinstance(error, UnusableReply) else None
    attempt.flaw, attempt.refused = flaw and flaw.name, isinstance(error, RefusedReply)
    events.drop_drafts(db, context.id)
    if error.kind is ErrorClass.OVERFLOW:
        return ContextOverflow(Layer.PROVIDER, f"{message} {_OVERFLOW_FIX}")
    if error.kind is ErrorClass.FATAL and not attempt.refused:
        return RunFailure(Layer.PROVIDER, message)

    failures = model_fallbacks.failures(db, context.id, attempt.purpose)
    decision = decide(error, failures, _retry_context(db, context, run, failed))
    explained = f"{message} {decision.explanation}".strip()
    if decision.delay is not None:
        attempt.retry_delay = decision.delay
        events.note(db, context.id, explained, ok=False)
        return TryAgain(message, decision.delay)
    if failed.fallback:
        note = f"{explained} {failed.fallback} takes over."
        model_fallbacks.record(db, context.id, failed.model.name, note)
        return TryAgain(explained, delay=0.1)
    if earlier := [
        name for name in model_fallbacks.given_up(db, context.id) if name != failed.model.name
    ]:
        explained += f" It had taken over from {', '.join(earlier)}."
    if flaw is ReplyDefect.ONLY_REASONING:
        explained += f" {_REASONING_FIX}"
    return RunFailure(Layer.PROVIDER, explained)


def _was_resent(db: Session, attempt: AttemptRow) -> bool:
    """Whether this call has had a further attempt that did not count as a retry."""
    attempts = runs.attempts(db, attempt.run_id, attempt.purpose)
    return any(each.error is None and each.id != attempt.id for each in attempts)


def _retry_context(
    db: Session, context: RunContext, run: RunRow, failed: FailedAttempt
) -> RetryContext:
    by_hand = not (run.cause.is_unattended or run.cause is RunCause.BACKFILL)
    return RetryContext(
        budget=context.contract.budget,
        retries_stated=context.retries_stated,
        is_urgent=bool(context.session_id or failed.fallback or not failed.may_wait_long),
        address_in_doubt=by_hand
        and not any(each.answered for each in runs.attempts(db, context.id)),
        always_asks_again=failed.always_asks_again,
    )
