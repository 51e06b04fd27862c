"""Caps on spending, for a run and for a day or a month.

A call's cost is reserved before it, in whole micro-dollars, and corrected after it.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import add

from sqlmodel import Session

from perdure.config.limits import MOST_UNMEASURED_CALLS, PeriodCap
from perdure.config.schema import HomeBudget
from perdure.config.settings import Settings
from perdure.contracts.model import Budget, Contract
from perdure.core.clock import now
from perdure.core.errors import BUDGET_IS_SPENT, Layer, RunFailure
from perdure.core.ids import DEFAULT_PROFILE, random_id
from perdure.core.messages import TokenUsage
from perdure.store import runs
from perdure.store.database import take_turns
from perdure.store.tables import AttemptRow, RunRow

MICRO = 1_000_000

_SMALLEST_REPLY = 32
"""With room for fewer output tokens, a call is not worth its input."""

_SHORT_REPLY = 256
"""An output cap is not halved to less than this."""
_JUDGE_TOKENS = (6000, 2000)
"""What a judge reads, and what it writes if it reasons first."""
_MOST_FOR_JUDGES = 0.25


class AlreadyRecorded(Exception):
    """An earlier attempt, which was thought lost, has stored this call's reply after all."""


@dataclass(frozen=True)
class CostEstimate:
    """The most that one model call can cost."""

    purpose: str
    input_tokens: int
    max_output_tokens: int
    worst_cost: Callable[[int, int], int]
    pending_judges: int = 0
    """Model checks still to run. Their cost is held back, so that the work cannot spend it."""


@dataclass(frozen=True)
class Limit:
    name: str
    cap: int
    used: int
    in_dollars: bool
    """Whether the amounts are micro-dollars. Otherwise they are tokens."""
    unknown: int = 0
    """The part of `used` that is still reserved, or was never reported."""

    def shown(self, amount: int) -> str:
        return f"${amount / MICRO:.4f}" if self.in_dollars else f"{amount:,} tokens"

    @property
    def unknown_note(self) -> str:
        """Follows a refusal, and says why less is left than the spend that is shown suggests."""
        if not self.unknown:
            return ""
        return f" The cap also counts {self.shown(self.unknown)} for requests of unknown cost."


class _BudgetExceeded(RunFailure):
    def __init__(self, name: str, detail: str, note: str = "") -> None:
        self.explanation = f"{detail}.{note} Raise {name}, or narrow the job."
        super().__init__(Layer.BUDGET, BUDGET_IS_SPENT + self.explanation)


def reserve(
    db: Session,
    run: RunRow,
    budget: Budget,
    estimate: CostEstimate,
    shared: Iterable[Limit] = (),
    earlier: Sequence[AttemptRow] | None = None,
) -> AttemptRow:
    """Books the input and an output cap that fits, or refuses. The caller holds the run's lock.

    `earlier` are the attempts at this call so far, if the caller has read them already.
    """
    if earlier is None:
        earlier = runs.attempts(db, run.id, estimate.purpose)
    if any(attempt.answered for attempt in earlier):
        raise AlreadyRecorded
    charge_unreported(run, earlier)
    try:
        if not earlier:
            _require_a_call(db, run, budget, estimate.pending_judges)
        output_tokens = _output_cap([*_own_limits(run, budget), *shared], estimate)
    except _BudgetExceeded as refusal:
        if errors := [attempt.error for attempt in earlier if attempt.error]:
            message = f"{errors[-1]} The budget has no room for another try: {refusal.explanation}"
            raise RunFailure(Layer.PROVIDER, message) from refusal
        raise
    attempt = AttemptRow(
        id=random_id(),
        run_id=run.id,
        purpose=estimate.purpose,
        input_tokens=estimate.input_tokens,
        output_tokens=output_tokens,
        micro_usd=estimate.worst_cost(estimate.input_tokens, output_tokens),
    )
    db.add(attempt)
    run.model_calls += not earlier
    _add_to_totals(run, attempt, 1)
    return attempt


def _require_a_call(db: Session, run: RunRow, budget: Budget, pending_judges: int) -> None:
    name, needed = "`budget.model_calls`", 1 + pending_judges
    if budget.model_calls is not None and run.model_calls + needed > budget.model_calls:
        held = ", counting those held back for the verifier" if pending_judges else ""
        raise _BudgetExceeded(name, f"its {budget.model_calls} model calls are used{held}")
    if budget.caps_only_spend and run.model_calls >= MOST_UNMEASURED_CALLS:
        measured = runs.calls_with_spend(db, run.id, in_tokens=budget.tokens is not None)
        if run.model_calls - measured >= MOST_UNMEASURED_CALLS:
            calls = f"{MOST_UNMEASURED_CALLS} model calls cost nothing"
            raise _BudgetExceeded(name, f"{calls}, so its cap on spending would never stop it")


def settle(
    db: Session, run: RunRow, attempt_id: str, usage: TokenUsage, micro_usd: int
) -> AttemptRow:
    """Replaces what an attempt reserved, or was charged, with what it really used."""
    run.usage_estimated |= usage.estimated
    return _charge(run, runs.attempt(db, attempt_id), usage, micro_usd, is_unknown=False)


def settle_unknown(
    db: Session, run: RunRow, attempt_id: str, most: TokenUsage, micro_usd: int
) -> None:
    """Charges an attempt of unknown cost with the most that it can have used."""
    _charge(run, runs.attempt(db, attempt_id), most, micro_usd, is_unknown=True)


def settle_error(
    db: Session, run: RunRow, attempt_id: str, error: str, *, maybe_billed: bool
) -> AttemptRow:
    attempt = runs.attempt(db, attempt_id)
    attempt.error = error
    if maybe_billed:
        charge_unreported(run, [attempt])
    else:
        settle(db, run, attempt_id, TokenUsage(), 0)
    return attempt


def charge_unreported(run: RunRow, attempts: Iterable[AttemptRow]) -> None:
    """An attempt that never reported its usage counts in full against caps, but not as spent."""
    for attempt in attempts:
        if not attempt.charged:
            most = TokenUsage(
                input_tokens=attempt.input_tokens, output_tokens=attempt.output_tokens
            )
            _charge(run, attempt, most, attempt.micro_usd, is_unknown=True)


def charge_tool_calls(run: RunRow, budget: Budget, count: int) -> None:
    """Charges all the calls of a reply at once, so that either all of them run or none does."""
    if budget.tool_calls is not None and run.tool_calls + count > budget.tool_calls:
        used = f"{run.tool_calls} of {budget.tool_calls} tool calls are used"
        raise _BudgetExceeded("`budget.tool_calls`", f"{used}, and the next step needs {count}")
    run.tool_calls += count


def _charge(
    run: RunRow, attempt: AttemptRow, usage: TokenUsage, micro_usd: int, *, is_unknown: bool
) -> AttemptRow:
    _add_to_totals(run, attempt, -1)
    attempt.input_tokens, attempt.output_tokens = usage.input_tokens, usage.output_tokens
    attempt.micro_usd, attempt.charged, attempt.usage_unknown = micro_usd, True, is_unknown
    _add_to_totals(run, attempt, 1)
    return attempt


def _add_to_totals(run: RunRow, attempt: AttemptRow, sign: int) -> None:
    """An attempt is in exactly one of its run's totals: reserved, unknown or spent."""
    read, written = sign * attempt.input_tokens, sign * attempt.output_tokens
    micro_usd = sign * attempt.micro_usd
    if not attempt.charged:
        run.reserved_tokens += read + written
        run.reserved_micro_usd += micro_usd
    elif attempt.usage_unknown:
        run.unknown_tokens += read + written
        run.unknown_micro_usd += micro_usd
    else:
        run.input_tokens += read
        run.output_tokens += written
        run.micro_usd += micro_usd


def _own_limits(run: RunRow, budget: Budget) -> Iterator[Limit]:
    if budget.tokens is not None:
        unknown = run.unknown_tokens + run.reserved_tokens
        used = run.input_tokens + run.output_tokens + unknown
        yield Limit("`budget.tokens`", budget.tokens, used, in_dollars=False, unknown=unknown)
    if budget.usd is not None:
        unknown = run.unknown_micro_usd + run.reserved_micro_usd
        cap, used = round(budget.usd * MICRO), run.micro_usd + unknown
        yield Limit("`budget.usd`", cap, used, in_dollars=True, unknown=unknown)


def _output_cap(limits: list[Limit], estimate: CostEstimate) -> int:
    # Twice the model's own cap, because only half of what fits is reserved below.
    fits = 2 * estimate.max_output_tokens
    needed = min(_SMALLEST_REPLY, estimate.max_output_tokens)
    for limit in limits:
        cost = estimate.worst_cost if limit.in_dollars else add
        judges = min(
            estimate.pending_judges * cost(*_JUDGE_TOKENS), int(limit.cap * _MOST_FOR_JUDGES)
        )
        left = limit.cap - judges - limit.used
        fits = bisect_right(range(fits + 1), left, key=partial(cost, estimate.input_tokens)) - 1
        if fits < needed:
            has = f"what is left is {limit.shown(max(left, 0))} of {limit.shown(limit.cap)}"
            needs = limit.shown(cost(estimate.input_tokens, needed))
            raise _BudgetExceeded(
                limit.name, f"{has}, and the next call needs about {needs}", limit.unknown_note
            )
    # An attempt that never reports counts in full. If it reserved all, no retry could follow.
    return min(estimate.max_output_tokens, max(fits // 2, min(fits, _SHORT_REPLY)))


@dataclass(frozen=True)
class Period:
    name: str
    cap: PeriodCap
    since: datetime
    scope: tuple[str, ...]
    """The columns in which runs must be equal to share this cap."""


def periods(contract: Contract, settings: Settings) -> list[Period]:
    """Returns the capped periods. A contract's use its trigger's time zone, others the local."""
    capped: list[tuple[Budget | HomeBudget, str, tuple[str, ...]]] = [
        (contract.budget, "", ("principal", "profile", "contract"))
    ]
    if settings.profile != DEFAULT_PROFILE:
        capped.append((settings.own_config().budget, f" of {settings.profile}", ("profile",)))
        settings = settings.for_profile(DEFAULT_PROFILE)
    capped.append((settings.config().budget, " in config.yaml", ()))
    found = []
    for budget, where, scope in capped:
        for field in filter(partial(getattr, budget), ("per_day", "per_month")):
            moment = now().astimezone()
            if budget is contract.budget and contract.trigger.timezone:
                moment = contract.trigger.localize(moment)
            day = moment.replace(hour=0, minute=0, second=0, microsecond=0)
            since = day if field == "per_day" else day.replace(day=1)
            found.append(Period(f"`budget.{field}`{where}", getattr(budget, field), since, scope))
    return found


def period_limits(db: Session, run: RunRow, capped: list[Period]) -> Iterator[Limit]:
    """Yields the periods' limits. Reservations count, so concurrent runs cannot exceed a cap."""
    if capped:
        take_turns(db, "period budgets")
    for period in capped:
        used, unknown = runs.spent_since(db, period.since, run, period.scope)
        if (cap := period.cap.tokens) is not None:
            yield Limit(period.name, cap, used.tokens, in_dollars=False, unknown=unknown.tokens)
        if period.cap.usd is not None:
            cap = round(period.cap.usd * MICRO)
            yield Limit(
                period.name, cap, used.micro_usd, in_dollars=True, unknown=unknown.micro_usd
            )
