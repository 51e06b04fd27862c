"""Decides whether a failed model call is tried again, and after how long."""

from collections.abc import Sequence
from dataclasses import dataclass

from perdure.activities.guard import back_off
from perdure.core.limits import OUTAGE_WAIT_MINUTES, Budget
from perdure.providers.base import ErrorClass, ProviderError
from perdure.store.tables import Attempt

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


@dataclass(frozen=True)
class RetryDecision:
    delay: float | None
    """In seconds. None if the model is not tried again."""
    explanation: str = ""
    """Follows the error's message."""


def decide(
    error: ProviderError, failures: Sequence[Attempt], context: RetryContext
) -> RetryDecision:
    """`failures` are this model's failed attempts at the call, the one with `error` included."""
    if error.kind is not ErrorClass.RETRY:
        return RetryDecision(None)
    budget, tries = context.budget, max(1, len(failures))
    waited = sum(each.retry_delay or 0 for each in failures)
    billed = sum(bool(each.input_tokens or each.output_tokens or each.flaw) for each in failures)
    is_patient = not (context.retries_stated or context.is_urgent)
    is_unreachable = error.status is None and not error.maybe_billed
    outwaits = is_patient and not (
        error.maybe_billed or (is_unreachable and context.address_in_doubt)
    )
    # Free failures that were waited out do not use up the retries for those that may be billed.
    counted = max(1, billed) if is_patient and error.maybe_billed else tries
    delay = max(back_off(counted), error.retry_after or 0)

    within_outage_wait = outwaits and waited + delay <= 60 * OUTAGE_WAIT_MINUTES
    if counted > budget.retries and not within_outage_wait:
        span = f" in {waited:,.0f} s" if outwaits else ""
        return RetryDecision(None, f"(tried {tries} times{span})")
    longest = min(_LONGEST_RETRY_AFTER, budget.time.total_seconds() - waited)
    if context.is_urgent and not context.retries_stated:
        longest = min(longest, _SHORT_WAIT_SECONDS - waited)
    if delay > longest:
        return RetryDecision(None, f"The next try could be in {delay:,.0f} s.")
    explanation = f"Trying again in {delay:.0f} s."
    if within_outage_wait:
        cause = "the rate limit to pass" if error.status == 429 else "the provider to recover"
        explanation += f" The run waits up to {OUTAGE_WAIT_MINUTES} minutes for {cause}."
    return RetryDecision(delay, explanation)
