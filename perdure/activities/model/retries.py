"""Records a failed model call, and chooses between a retry, a fallback model and failure."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.activities.interceptor import TryAgain, back_off
from perdure.config.limits import OUTAGE_WAIT_MINUTES, Budget
from perdure.core.errors import Layer, RunFailure
from perdure.core.states import RunCause
from perdure.policy import budget
from perdure.providers.base import ErrorClass, ModelReply, ProviderError, ReplyDefect, UnusableReply
from perdure.providers.failures import EarlyDisconnect
from perdure.providers.models import Model
from perdure.store import events, model_fallbacks, runs
from perdure.store.tables import AttemptRow, RunRow

_SHORT_WAIT_SECONDS = 90
"""The total wait for one call. It is enough to outlast a limit on requests per minute."""
_LONGEST_RETRY_AFTER = 3600


@dataclass(frozen=True)
class RetryContext:
    budget: Budget
    retries_stated: bool
    """The contract or the profile sets `budget.retries` itself."""
    is_urgent: bool
    """A person waits for the reply, or there is another way to go on, such as a fallback."""
    address_in_doubt: bool
    """A person has just started the run, and no model has answered it yet."""
    always_retries_defect: bool = False
    """The first reply with a defect is retried even if `budget.retries` is used up."""

    @property
    def may_wait_for_outage(self) -> bool:
        return not (self.retries_stated or self.is_urgent)


@dataclass(frozen=True)
class RetryDecision:
    delay: float | None
    """In seconds. None if the model is not tried again."""
    explanation: str = ""
    """Follows the error's message."""


def decide(
    error: ProviderError, failures: Sequence[AttemptRow], context: RetryContext
) -> RetryDecision:
    """`failures` are this model's failed attempts at the call, the one with `error` included."""
    if error.kind is not ErrorClass.RETRY:
        return RetryDecision(None)
    counted = _counted_failures(error, failures, context)
    delay = max(back_off(counted), error.retry_after or 0)
    waited = sum(each.retry_delay or 0 for each in failures)
    is_outage = _is_outage_to_wait_for(error, context)
    within_outage_wait = is_outage and waited + delay <= 60 * OUTAGE_WAIT_MINUTES
    has_retry = counted <= context.budget.retries or _gets_extra_try(error, failures, context)

    if not (has_retry or within_outage_wait):
        span = f" in {waited:,.0f} s" if is_outage else ""
        return RetryDecision(None, f"(tried {max(1, len(failures))} times{span})")
    if delay > _longest_delay(waited, context):
        return RetryDecision(None, f"The next try could be in {delay:,.0f} s.")
    note = _outage_note(error) if within_outage_wait else ""
    return RetryDecision(delay, f"Trying again in {delay:.0f} s.{note}")


def _counted_failures(
    error: ProviderError, failures: Sequence[AttemptRow], context: RetryContext
) -> int:
    """Free failures that were waited out do not use up the retries for those that may be billed."""
    if context.may_wait_for_outage and error.maybe_billed:
        failures = [
            each for each in failures if each.input_tokens or each.output_tokens or each.flaw
        ]
    return max(1, len(failures))


def _is_outage_to_wait_for(error: ProviderError, context: RetryContext) -> bool:
    if error.maybe_billed or not context.may_wait_for_outage:
        return False
    is_unreachable = error.status is None
    return not (is_unreachable and context.address_in_doubt)


def _gets_extra_try(
    error: ProviderError, failures: Sequence[AttemptRow], context: RetryContext
) -> bool:
    is_first_defect = isinstance(error, UnusableReply) and sum(bool(f.flaw) for f in failures) == 1
    return context.always_retries_defect and is_first_defect


def _longest_delay(waited: float, context: RetryContext) -> float:
    longest = min(_LONGEST_RETRY_AFTER, context.budget.time.total_seconds() - waited)
    if context.is_urgent and not context.retries_stated:
        return min(longest, _SHORT_WAIT_SECONDS - waited)
    return longest


def _outage_note(error: ProviderError) -> str:
    cause = "the rate limit to pass" if error.status == 429 else "the provider to recover"
    return f" The run waits up to {OUTAGE_WAIT_MINUTES} minutes for {cause}."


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
    """The error's message, with secrets masked."""
    fallback: str | None
    """The model that would take over from this one."""
    may_wait_long: bool
    always_retries_defect: bool


def next_fallback(context: RunContext, model: Model) -> str | None:
    """Returns the model that would take over from this one, if any. Blocks."""
    try:
        name = context.usable_model(without=model.name)[0].name
    except RunFailure:
        return None
    is_spent = name == model.name or name in context.store.read_now(
        model_fallbacks.given_up, context.run_id
    )
    return None if is_spent else name


def record_failure(db: Session, context: RunContext, failed: FailedAttempt) -> Exception:
    """Charges the attempt, and returns the exception that retries or fails the activity."""
    run, error, message = runs.lock(db, context.run_id), failed.error, failed.message
    if isinstance(error, EarlyDisconnect) and not _was_resent(db, failed.attempt):
        # With no error on its row, it counts against the caps but not as a retry.
        budget.charge_unreported(run, [runs.attempt(db, failed.attempt.id)])
        return TryAgain(message, delay=0.1)
    if error.usage:
        budget.settle(db, run, failed.attempt.id, error.usage, failed.model.cost(error.usage))
    may_cost = error.maybe_billed or error.usage is not None
    attempt = budget.settle_error(db, run, failed.attempt.id, message, maybe_billed=may_cost)
    defect = error.flaw if isinstance(error, UnusableReply) else None
    attempt.flaw, attempt.refused = defect and defect.name, isinstance(error, RefusedReply)
    events.drop_drafts(db, context.run_id)
    if error.kind is ErrorClass.OVERFLOW:
        return ContextOverflow(Layer.PROVIDER, f"{message} {_OVERFLOW_FIX}")
    if error.kind is ErrorClass.FATAL and not attempt.refused:
        return RunFailure(Layer.PROVIDER, message)

    failures = model_fallbacks.failures(db, context.run_id, attempt.purpose)
    decision = decide(error, failures, _retry_context(db, context, run, failed))
    explained = f"{message} {decision.explanation}".strip()
    if decision.delay is not None:
        attempt.retry_delay = decision.delay
        events.note(db, context.run_id, explained, ok=False)
        return TryAgain(message, decision.delay)
    if failed.fallback:
        note = f"{explained} {failed.fallback} takes over."
        model_fallbacks.record(db, context.run_id, failed.model.name, note)
        return TryAgain(explained, delay=0.1)
    if earlier := [
        name for name in model_fallbacks.given_up(db, context.run_id) if name != failed.model.name
    ]:
        explained += f" It had taken over from {', '.join(earlier)}."
    if defect is ReplyDefect.ONLY_REASONING:
        explained += f" {_REASONING_FIX}"
    return RunFailure(Layer.PROVIDER, explained)


def _was_resent(db: Session, attempt: AttemptRow) -> bool:
    """Whether this call has had a further attempt that did not count as a retry."""
    attempts = runs.attempts(db, attempt.run_id, attempt.purpose)
    return any(each.error is None and each.id != attempt.id for each in attempts)


def _retry_context(
    db: Session, context: RunContext, run: RunRow, failed: FailedAttempt
) -> RetryContext:
    cause = runs.get(db, run.parent_id).cause if run.parent_id else run.cause
    by_hand = not (cause.is_unattended or cause is RunCause.BACKFILL)
    return RetryContext(
        budget=context.contract.budget,
        retries_stated=context.retries_stated,
        is_urgent=bool(context.session_id or failed.fallback or not failed.may_wait_long),
        address_in_doubt=by_hand
        and not any(each.answered for each in runs.attempts(db, context.run_id)),
        always_retries_defect=failed.always_retries_defect,
    )
