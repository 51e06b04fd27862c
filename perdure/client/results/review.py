"""Whether each contract is worth what it costs."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from sqlmodel import Session

from perdure.client.base import Resource
from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import Layer
from perdure.core.ids import PrincipalId
from perdure.core.states import RunStatus, Verdict
from perdure.effects import delivery
from perdure.policy.budget import MICRO
from perdure.store import inbox, schedules
from perdure.store.tables import ContractVersionRow

_ENOUGH = 3
"""Fewer runs or results than this show no pattern."""

_NOTABLE = 1.2

Advice = Literal["keep", "shrink", "stop"]


@dataclass
class Figures:
    runs: int = 0
    """Those that ran: a slot that was missed, or skipped before its sources, is not one."""
    empty: int = 0
    """Runs that had nothing to report, or were skipped for what their sources held."""
    paid_for_nothing: int = 0
    """Empty runs that called a model."""
    not_run: int = 0
    failures: dict[str, int] = field(default_factory=dict)
    results: int = 0
    accepted: int = 0
    rejected: int = 0
    unread: int = 0
    usd: float = 0
    usd_per_accepted: float | None = None
    unknown_tokens: int = 0
    unknown_usd: float = 0
    """The most that may have been billed besides, for requests that reported no usage."""


@dataclass(kw_only=True)
class Review(Figures):
    contract: str
    started_by: str
    """If that is somebody else, the figures are only of the runs that were for this reader."""
    trend: Literal["rising", "steady", "falling"] | None
    """How the cost per accepted result moved from the first half of the period to the second."""
    advice: Advice
    why: str


class Reviews(Resource):
    async def of_period(self, period: timedelta) -> list[Review]:
        return await self.store.read(self._review, period)

    def _review(self, db: Session, period: timedelta) -> list[Review]:
        rows = defaultdict(list)
        for row in inbox.tally(db, self.principal, now() - period, now() - period / 2):
            rows[row.contract, row.principal].append(row)
        reviews = []
        for (contract, starter), own in sorted(rows.items()):
            whole = _figures(own)
            earlier, later = (_figures([r for r in own if r.is_recent == h]) for h in (False, True))
            advice, why = _advise(whole, _is_read_elsewhere(db, starter, contract))
            reviews.append(
                Review(
                    **vars(whole),
                    contract=contract,
                    started_by=starter,
                    trend=_trend(earlier, later),
                    advice=advice,
                    why=why,
                )
            )
        return reviews


def _is_read_elsewhere(db: Session, starter: PrincipalId, contract: str) -> bool:
    [last] = schedules.latest(db, schedules.real_runs(starter, contract))
    body = db.get_one(ContractVersionRow, last.version_id).body
    return bool(delivery.targets(Contract.model_validate(body)))


def _figures(rows: list[Any]) -> Figures:
    figures, failures = Figures(), Counter[str]()
    for row in rows:
        if row.status in (RunStatus.MISSED, RunStatus.SKIPPED) and not row.was_admitted:
            figures.not_run += row.runs
            continue
        figures.runs += row.runs
        if row.status in (RunStatus.NOTHING_TO_REPORT, RunStatus.SKIPPED):
            figures.empty += row.runs
            figures.paid_for_nothing += row.runs * row.used_a_model
        elif row.status is RunStatus.FAILED:
            failures[row.failure_layer] += row.runs
        is_partly_done = row.status is RunStatus.FAILED and row.has_done_items
        if row.status is RunStatus.SUCCEEDED or is_partly_done:
            figures.results += row.runs
            figures.accepted += row.runs * (row.verdict is Verdict.ACCEPTED)
            figures.rejected += row.runs * (row.verdict is Verdict.REJECTED)
            figures.unread += row.runs * (not row.is_opened)
    figures.failures = dict(failures.most_common())
    figures.usd = int(sum(row.micro_usd for row in rows)) / MICRO
    figures.unknown_usd = int(sum(row.unknown_micro_usd for row in rows)) / MICRO
    figures.unknown_tokens = int(sum(row.unknown_tokens for row in rows))
    if figures.accepted:
        figures.usd_per_accepted = round(figures.usd / figures.accepted, 6)
    return figures


def _trend(earlier: Figures, later: Figures) -> Literal["rising", "steady", "falling"] | None:
    before, after = earlier.usd_per_accepted, later.usd_per_accepted
    if before is None:
        return None
    if after is None:
        return "rising" if later.usd else None
    return (
        "rising"
        if after > before * _NOTABLE
        else "falling"
        if after * _NOTABLE < before
        else "steady"
    )


def _advise(figures: Figures, is_read_elsewhere: bool) -> tuple[Advice, str]:
    failed = sum(figures.failures.values())
    # Nobody can tell whether a report was read in a chat or a file.
    unread = 0 if is_read_elsewhere else figures.unread
    if unread >= _ENOUGH and unread == figures.results:
        return "stop", f"Nobody reads it: none of its {unread} results was opened."
    if figures.rejected >= _ENOUGH and figures.rejected > figures.accepted:
        return "stop", "More of its results are rejected than accepted."
    if failed >= _ENOUGH and failed > figures.runs * 3 / 4:
        commonest = Layer(next(iter(figures.failures)))
        return "stop", f"It mostly fails. Most often, it {commonest.phrase}."
    if unread >= _ENOUGH and unread > figures.results / 2:
        return "shrink", "Most of its results are never opened. Run it less often."
    if figures.paid_for_nothing >= _ENOUGH and figures.paid_for_nothing > figures.runs / 2:
        return "shrink", "Most runs pay to find nothing. Run it less often, or use `when: changed`."
    if figures.accepted:
        return "keep", "Its results are accepted."
    if figures.rejected:
        return "keep", "None of its results is accepted yet, and too few are rejected to tell."
    if figures.results:
        return "keep", "Accept or reject its results, to learn what a useful one costs."
    return "keep", "It has had no result yet."
