"""The consumer's side: read results, and answer them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from sqlmodel import Session, col, select
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from perdure.channels import NotificationKind
from perdure.client.base import Resource, principal_named
from perdure.client.results import verdicts
from perdure.client.runs import views
from perdure.client.runs.approvals import checked_reason
from perdure.client.runs.effects import Effects
from perdure.client.runs.views import CheckView, EffectView, RunView
from perdure.contracts.model import REMINDER_PREFIX
from perdure.core.changed_files import ChangedFiles
from perdure.core.clock import now
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import PrincipalId, RunId, short
from perdure.core.states import RunStatus, UndoState, Verdict
from perdure.effects import branches, incomplete_runs, rulings, undo_status
from perdure.effects.undo_plan import UndoPlanView
from perdure.effects.undo_status import UndoReport
from perdure.policy.budget import MICRO
from perdure.schedules import notifications, results
from perdure.store import effects, events, inbox, runs, schedules
from perdure.store.items import children
from perdure.store.paging import Cursor
from perdure.store.tables import ContractVersionRow, EffectRow, RunRow
from perdure.store.tables.pruned_runs import PrunedRunRow


@dataclass(frozen=True)
class InboxItem:
    """A result or notice. It is all that a reader who did not start the run can see of it."""

    id: RunId
    contract: str
    status: RunStatus
    kinds: list[str]
    report: str | None
    notices: list[str]
    decides: str
    reader: str | None
    routed_by: str | None
    opened: bool
    """Whether this principal has opened it."""
    verdict: Verdict | None
    why: str | None
    created_at: datetime
    branch: str | None
    """The git branch that has its changes, if it ran in a worktree."""
    branch_undo: str | None
    """What became of that branch when it was to be removed."""
    changed_files: ChangedFiles | None
    verdict_by: str | None
    verdict_at: datetime | None
    replaced: str | None
    """In the reply to an answer or a routing, the earlier verdict that it replaced."""
    used_by: list[results.UsedBy]
    """The runs that used a rejected result as a source. It is not filled in for lists."""
    checks: list[CheckView]
    """The verifier's evidence about the final result. It is not filled in for lists."""
    usd: float
    undo: UndoState | None
    """How far the run's changes were taken back, if at all."""
    pruned_at: datetime | None

    @property
    def who_used_it(self) -> str:
        return results.in_words(self.used_by)

    @property
    def verdict_stamp(self) -> str:
        return verdicts.stamp(self.verdict_at)

    @property
    def who_came_first(self) -> str:
        return verdicts.who_came_first(self.id, self.verdict, self.verdict_by, self.why)


@dataclass(frozen=True)
class OpenedItem:
    item: InboxItem
    run: RunView | None
    """The whole run, which only the principal who started it gets."""


@dataclass(frozen=True)
class EffectInDoubt:
    contract: str
    effect: EffectView
    may_read_run: bool
    ruled_happened: bool | None


class Inbox(Resource):
    async def items(
        self, *, answered: bool = False, limit: int, after: Cursor | None = None
    ) -> list[InboxItem]:
        def query(db: Session) -> list[InboxItem]:
            found = inbox.items(db, self.principal, answered=answered, limit=limit, after=after)
            return [_item(db, run, self.principal) for run in found]

        return await self.store.read(query)

    async def open(self, prefix: str) -> InboxItem:
        def change(db: Session) -> InboxItem:
            _require_sent(run := self._opened(db, prefix))
            return _in_full(db, _item(db, run, self.principal))

        return await self.store.write(change)

    async def read(self, prefix: str) -> OpenedItem:
        """As much of a run as the principal may see, even if it has sent nothing yet."""
        run = await self.store.read(inbox.find, self.principal, prefix)
        if run.outcome and not runs.was_opened(run, self.principal):
            await self.store.write(runs.mark_opened, run.id, self.principal)

        def query(db: Session) -> OpenedItem:
            fresh, is_own = runs.get(db, run.id), run.principal == self.principal
            whole = views.run_view(db, self.settings, fresh) if is_own else None
            return OpenedItem(_in_full(db, _item(db, fresh, self.principal)), whole)

        return await self.store.read(query)

    async def take_reminders(self) -> list[InboxItem]:
        """Removes the due reminders from the inbox, for a terminal to show. Oldest first."""
        due = select(RunRow.id).where(
            RunRow.principal == self.principal,
            col(RunRow.in_inbox).is_(True),
            RunRow.outcome == RunStatus.SUCCEEDED,
            col(RunRow.contract).startswith(REMINDER_PREFIX),
            RunRow.model_calls == 0,
        )

        def take(db: Session) -> list[InboxItem]:
            found = db.exec(due.order_by(col(RunRow.created_at))).all()
            taken = [runs.mark_opened(db, RunId(each), self.principal) for each in found]
            for run in taken:
                run.in_inbox = False
            return [_item(db, run, self.principal) for run in taken]

        is_any = await self.store.read(lambda db: db.exec(due.limit(1)).first() is not None)
        return await self.store.write(take) if is_any else []

    async def own_among(self, run_ids: Collection[RunId]) -> set[str]:
        """Those that the principal started."""
        # With the principal in the query, SQLite would read all of their runs.
        query = select(RunRow.id, RunRow.principal).where(col(RunRow.id).in_(run_ids))
        found = await self.store.read(lambda db: db.exec(query).all() if run_ids else [])
        return {run_id for run_id, starter in found if starter == self.principal}

    async def doubts(self) -> list[EffectInDoubt]:
        """What awaits the principal's ruling, under any profile. Oldest first."""
        return await self.store.read(
            lambda db: [self._doubt(db, each) for each in rulings.pending(db, self.principal)]
        )

    async def rulings(self, *, limit: int, after: Cursor | None = None) -> list[EffectInDoubt]:
        """The effects that the principal has ruled on, newest first."""

        def query(db: Session) -> list[EffectInDoubt]:
            found = effects.ruled_by(db, self.principal, limit=limit, after=after)
            return [self._doubt(db, each) for each in found]

        return await self.store.read(query)

    async def doubt(self, prefix: str) -> EffectInDoubt:
        """One effect, whether or not a person has ruled on it."""
        return await self.store.read(
            lambda db: self._doubt(db, rulings.find(db, self.principal, prefix))
        )

    def _doubt(self, db: Session, effect: EffectRow) -> EffectInDoubt:
        view = views.effect_view_for(db, effect, self.principal)
        may_read = inbox.may_read(db, self.principal, effect.run_id)
        return EffectInDoubt(effect.contract, view, may_read, effect.ruled_happened)

    async def answer(
        self,
        prefix: str,
        verdict: Verdict,
        why: str | None = None,
        *,
        will_undo: bool = False,
        seen: str | None = None,
        overrule: bool = False,
    ) -> InboxItem:
        """Records a verdict, which the contract's next run is shown.

        It replaces the one whose `verdict_stamp` was `seen`, or without that the principal's own,
        or with `overrule` anybody's. A rejection removes the run's branch, unless the caller
        `will_undo` the whole run.
        """
        reason = checked_reason(why, self.settings)
        if verdict is Verdict.REJECTED and not reason:
            raise UsageError("A rejection needs its reason.", "The next run is told it: --why TEXT")

        def change(db: Session) -> InboxItem:
            run = self._opened(db, prefix)
            _require_answerable(run, verdict)
            run.in_inbox = False
            if (run.verdict, run.verdict_why) == (verdict, reason):
                return _item(db, run, self.principal)
            if not overrule:
                verdicts.require_replaceable(run, self.principal, seen)
            earlier = _earlier_verdict(run)
            run.verdict, run.verdict_why = verdict, reason
            run.verdict_by, run.verdict_at = self.principal, now()
            if verdict is Verdict.REJECTED and not run.cause.is_trial:
                # Otherwise `when: changed` would skip the run that should correct the result.
                schedules.lock(db, run.principal, run.contract)
                schedules.contract_state(db, run.principal, run.contract).redo = True
            return _item(db, run, self.principal, earlier)

        item = await self.store.write(change)
        is_rejected = verdict is Verdict.REJECTED and not will_undo
        if is_rejected and (item.branch or await self.store.read(_items_have_branches, item.id)):
            item = replace(await self._remove_branch(item.id), replaced=item.replaced)
        return await self.store.read(_in_full, item)

    async def _remove_branch(self, run_id: RunId) -> InboxItem:
        run = await self.store.read(runs.get, run_id)
        try:
            dispatch = await self.client.acting_as(run.principal, run.profile).dispatch()
            await (await dispatch.compensate(run, only_branch=True)).result()
        except (PerdureError, RPCError, WorkflowFailureError) as error:
            raise PerdureError(
                f"The rejection is stored, but the run's branch was not removed: {error}",
                "Reject it again once `perdure status` shows the service up.",
            ) from error
        return await self.store.read(lambda db: _item(db, runs.get(db, run_id), self.principal))

    async def route(self, prefix: str, to: str, *, overrule: bool = False) -> InboxItem:
        """Moves a result to another reader.

        That withdraws a verdict: the principal's own, or with `overrule` anybody's.
        """
        reader = principal_named(to)

        def change(db: Session) -> InboxItem:
            run = runs.lock(db, inbox.find(db, self.principal, prefix).id)
            _require_sent(run)
            if not overrule:
                verdicts.require_replaceable(run, self.principal, None)
            earlier = _earlier_verdict(run)
            run.reader, run.routed_by, run.in_inbox = reader, self.principal, True
            run.opened_at, run.opened_by_reader = None, False
            run.opened_by_starter &= reader != run.principal
            run.verdict = run.verdict_why = run.verdict_by = run.verdict_at = None
            return _item(db, run, self.principal, earlier)

        return await self.store.write(change)

    async def compensate(self, prefix: str) -> UndoReport:
        """A reader may have the run that they rejected undone, though they did not start it."""
        run = await self.store.read(inbox.find, self.principal, prefix)
        return await self._ledger_of(run).compensate(run.id)

    async def undo_plan(self, prefix: str) -> UndoPlanView:
        """What `compensate` would do."""
        run = await self.store.read(inbox.find, self.principal, prefix)
        return await self._ledger_of(run).plan(run.id)

    async def undo_status(self, prefix: str) -> UndoReport:
        """All that has been undone so far, and all that has not. It is empty for a pruned run."""
        run = await self.store.read(inbox.find, self.principal, prefix)
        return await self.store.read(undo_status.status, run.id)

    def _ledger_of(self, run: RunRow) -> Effects:
        return Effects(self.client.acting_as(run.principal, run.profile))

    def _opened(self, db: Session, prefix: str) -> RunRow:
        return runs.mark_opened(db, inbox.find(db, self.principal, prefix).id, self.principal)


def _items_have_branches(db: Session, run_id: RunId) -> bool:
    return any(branches.name_of(db, child.id) for child in children(db, runs.get(db, run_id)))


def _require_answerable(run: RunRow, verdict: Verdict) -> None:
    if (run.cause.is_trial or run.parent_id) and run.status is RunStatus.SUCCEEDED:
        return  # A trial's verdict is its reward, and an item's result is in its parent's report.
    if verdict is not Verdict.DISCARDED and NotificationKind.REPORT not in (run.news or ()):
        raise UsageError(
            f"Run {short(run.id)} has no result to judge: it is {_described(run)}.",
            f"To clear a notice: perdure discard {short(run.id)}" if run.news else None,
        )
    _require_sent(run)


def _require_sent(run: RunRow) -> None:
    if not run.news:
        cause = f"Run {short(run.id)} has sent nothing: it is {_described(run)}."
        raise UsageError(cause, f"See `perdure runs show {short(run.id)}`.")


def _described(run: RunRow) -> str:
    return "a dry run" if run.dry_run else run.status.replace("_", " ")


def _earlier_verdict(run: RunRow) -> str | None:
    return verdicts.in_words(run) if verdicts.is_judged(run) else None


def _in_full(db: Session, item: InboxItem) -> InboxItem:
    """Adds what a list leaves out."""
    checks = views.check_views(db, item.id)
    item = replace(item, checks=[each for each in checks if each.round == checks[-1].round])
    if item.verdict is not Verdict.REJECTED:
        return item
    return replace(item, used_by=results.used_by(db, runs.get(db, item.id)))


def _item(db: Session, run: RunRow, viewer: PrincipalId, replaced: str | None = None) -> InboxItem:
    kinds, branch = run.news or [], branches.effect_of(db, run.id)
    notices = (
        notifications.build(db, run.id, kind) for kind in kinds if kind != NotificationKind.REPORT
    )
    pruned = db.get(PrunedRunRow, run.id)
    texts = [notification.text for notification in notices if notification]
    return InboxItem(
        id=run.id,
        contract=run.contract,
        status=run.outcome or run.status,
        kinds=kinds,
        report=run.report,
        notices=[*texts, *filter(None, [incomplete_runs.beside_report(run)])],
        decides=db.get_one(ContractVersionRow, run.version_id).body["consumer"]["decides"],
        reader=run.reader,
        routed_by=run.routed_by,
        opened=runs.was_opened(run, viewer),
        verdict=run.verdict,
        why=run.verdict_why,
        created_at=run.created_at,
        branch=branches.name_of(db, run.id),
        branch_undo=branch.reason if branch else None,
        changed_files=events.changed_files(db, run.id),
        verdict_by=run.verdict_by,
        verdict_at=run.verdict_at,
        replaced=replaced,
        used_by=[],
        checks=[],
        usd=run.micro_usd / MICRO,
        undo=undo_status.state(db, run),
        pruned_at=pruned.pruned_at if pruned else None,
    )
