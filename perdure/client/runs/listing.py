"""A page of a principal's runs, with idle ticks folded and item runs under their parent."""

from dataclasses import dataclass
from datetime import datetime

from sqlmodel import Session

from perdure.client.base import Resource
from perdure.client.runs import views
from perdure.client.runs.views import ItemView
from perdure.contracts.model import REMINDER_PREFIX
from perdure.core.ids import RunId
from perdure.core.states import RunStatus, UndoState, Verdict
from perdure.effects import undo_status
from perdure.policy.budget import MICRO
from perdure.schedules import outcomes
from perdure.store import run_list
from perdure.store.paging import Cursor
from perdure.store.tables import RunRow

_CHILDREN_SHOWN = 5
_MOST_NAMES = 500


@dataclass(frozen=True)
class ListedRun:
    id: RunId
    contract: str
    status: RunStatus
    summary: str
    """Its outcome, or what it waits for, without the contract's name."""
    report: str | None
    woke: str
    dry_run: bool
    verdict: Verdict | None
    verdict_by: str | None
    undo: UndoState | None
    usd: float
    created_at: datetime
    ended_at: datetime | None
    children: list[ItemView]
    """A few of its item runs. Those that wait, failed or are running come first."""
    child_count: int


@dataclass(frozen=True)
class FoldedTicks:
    """One contract's idle ticks within the time that a page spans."""

    contract: str
    count: int
    has_more: bool
    """There were too many to count them all."""
    usd: float
    since: datetime
    created_at: datetime
    """Of the newest."""


@dataclass(frozen=True)
class RunPage:
    rows: list[ListedRun | FoldedTicks]
    """Newest first."""
    following: Cursor | None


class RunListing(Resource):
    async def page(
        self,
        *,
        contract: str | None = None,
        status: RunStatus | None = None,
        since: datetime | None = None,
        fold: bool = True,
        after: Cursor | None = None,
        limit: int,
    ) -> RunPage:
        """With a `status`, nothing is folded."""
        fold = fold and status is None

        def query(db: Session) -> RunPage:
            found = run_list.page(
                db,
                self.principal,
                contract=contract,
                status=status,
                with_idle_ticks=not fold,
                since=since,
                after=after,
                limit=limit + 1,
            )
            last = found[limit - 1] if len(found) > limit else None
            rows: list[ListedRun | FoldedTicks] = [_listed(db, run) for run in found[:limit]]
            if fold:
                rows += self._folded(db, contract, last.created_at if last else since, after)
            rows.sort(key=lambda row: row.created_at, reverse=True)
            return RunPage(rows, Cursor(last.created_at, last.id) if last else None)

        return await self.store.read(query)

    async def contract_names(self) -> list[str]:
        """The contracts that have a run, without reminders, each of which has a name of its own."""
        return await self.store.read(
            run_list.contract_names, self.principal, REMINDER_PREFIX, _MOST_NAMES
        )

    def _folded(
        self, db: Session, contract: str | None, since: datetime | None, after: Cursor | None
    ) -> list[FoldedTicks]:
        found = run_list.idle_ticks(db, self.principal, contract=contract, since=since, after=after)
        more = sum(row.ticks for row in found) == run_list.MOST_COUNTED
        return [
            FoldedTicks(r.contract, r.ticks, more, int(r.micro_usd) / MICRO, r.oldest, r.newest)
            for r in found
        ]


def _listed(db: Session, run: RunRow) -> ListedRun:
    is_parent = run.has_chosen_items
    children, count = run_list.first_children(db, run.id, _CHILDREN_SHOWN) if is_parent else ([], 0)
    return ListedRun(
        id=run.id,
        contract=run.contract,
        status=run.status,
        summary=outcomes.predicate(db, run),
        report=run.report,
        woke=run.woke,
        dry_run=run.dry_run,
        verdict=run.verdict,
        verdict_by=run.verdict_by,
        undo=undo_status.state(db, run),
        usd=run.micro_usd / MICRO,
        created_at=run.created_at,
        ended_at=run.ended_at,
        children=[views.item_view(db, child) for child in children],
        child_count=count,
    )
