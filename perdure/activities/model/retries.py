"""Decides whether a failed model call is tried again, and after how long."""

from collections.abc import Sequence
from dataclasses import dataclass

from perdure.activities.interceptor import back_off
from perdure.config.limits import OUTAGE_WAIT_MINUTES, Budget
from perdure.providers.base import ErrorClass, ProviderError, UnusableReply
from perdure.store.tables import AttemptRow

_SHORT_WAIT_SECONDS = 90
"""In all, for one call. It is enough to outlast a limit on requests per minute."""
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
    always_asks_again: bool = False
    """The first reply with a flaw is asked for again even if `budget.retries` is used up."""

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
    is_first_flaw = isinstance(error, UnusableReply) and sum(bool(f.flaw) for f in failures) == 1
    return context.always_asks_again and is_first_flaw


def _longest_delay(waited: float, context: RetryContext) -> float:
    longest = min(_LONGEST_RETRY_AFTER, context.budget.time.total_seconds() - waited)
    if context.is_urgent and not context.retries_stated:
        return min(longest, _SHORT_WAIT_SECONDS - waited)
    return longest


def _outage_note(error: ProviderError) -> str:
    cause = "the rate limit to pass" if error.status == 429 else "the provider to recover"
    return f" The run waits up to {OUTAGE_WAIT_MINUTES} minutes for {cause}."
