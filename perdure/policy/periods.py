"""Caps on all that is spent in a day or a month, by a contract, a profile or the whole home."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlmodel import Session

from perdure.config.limits import Budget, PeriodCap
from perdure.config.schema import HomeBudget
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.ids import DEFAULT_PROFILE
from perdure.policy.budget import MICRO, Limit
from perdure.store import runs
from perdure.store.database import take_turns
from perdure.store.tables import RunRow


@dataclass(frozen=True)
class Period:
    name: str
    cap: PeriodCap
    since: datetime
    scope: tuple[str, ...]
    """The columns in which runs must be alike to count against it together."""


def periods(contract: Contract, settings: Settings) -> list[Period]:
    """Calendar days and months: in the trigger's zone for a contract, and the machine's else."""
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


def limits(db: Session, run: RunRow, capped: list[Period]) -> Iterator[Limit]:
    """What is used counts reservations too, so runs at once cannot pass a cap together."""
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
