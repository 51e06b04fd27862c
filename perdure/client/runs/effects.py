"""Read the ledger, resolve effects in doubt, and compensate."""

import asyncio
from dataclasses import replace
from datetime import datetime

from sqlmodel import Session
from temporalio.client import WorkflowFailureError

from perdure.client.base import Resource, once_stored
from perdure.client.runs import views
from perdure.client.runs.resource import Runs
from perdure.client.runs.views import EffectView
from perdure.client.runs.workspace import workspace_of
from perdure.config import run_variables
from perdure.core.errors import PerdureError, StoredOnly
from perdure.core.ids import RunId
from perdure.core.states import EffectRole, EffectState
from perdure.effects import compensation, ledger, receipts, undo_plan, undo_status
from perdure.effects.undo_plan import UndoPlanView
from perdure.effects.undo_status import UndoReport
from perdure.maintenance import pruning
from perdure.schedules import results
from perdure.store import effects, runs
from perdure.store.paging import Cursor
from perdure.store.tables import RunRow


class Effects(Resource):
    async def newest(
        self,
        *,
        run: str | None = None,
        state: EffectState | None = None,
        limit: int,
        after: Cursor | None = None,
        every_profile: bool = False,
    ) -> list[EffectView]:
        """All of one run's, oldest first, or else the newest of every run's.

        An undo or a delivery is listed only while it is in doubt, and so must be resolved.
        """

        def query(db: Session) -> list[EffectView]:
            if run is None:
                profile = None if every_profile else self.settings.profile
                found = effects.newest(
                    db, self.principal, profile, state=state, limit=limit, after=after
                )
            else:
                run_id = self.find_run(db, run).id
                found = effects.of_run(db, run_id, *filter(None, [state]))
            listed = (
                e for e in found if e.role is EffectRole.CALL or e.state is EffectState.IN_DOUBT
            )
            labels = receipts.labels(found) if run else {}
            return [views.effect_view(effect, labels.get(effect.id)) for effect in listed]

        return await self.store.read(query)

    async def resolve(self, prefix: str, *, happened: bool, as_of: datetime | None) -> EffectView:
        """`as_of` is the `tried_at` that the person saw. None resolves the latest try."""
        effect = await self.store.write(
            ledger.rule, self.principal, prefix, happened=happened, as_of=as_of
        )
        if effect.role is EffectRole.DELIVERY and effect.may_retry:
            with once_stored():
                dispatch = await self.client.dispatch()
                await self._share_secrets(await self.store.read(runs.get, effect.run_id))
                await dispatch.send_again(effect)
        await self.client.wake(effect.run_id)
        return views.effect_view(effect)

    async def _share_secrets(self, run: RunRow) -> None:
        exported = run_variables.to_share(run.variables, self.settings)
        await self.client.share({name: v for name, v in exported.items() if v})

    async def plan(self, prefix: str) -> UndoPlanView:
        """Looks at the run's files, and changes nothing."""
        run = await self.store.read(self.find_run, prefix)
        now, rows = await self.status(run.id), await self.store.read(effects.of_run, run.id)

        def make_plan() -> UndoPlanView:
            where, is_open = workspace_of(self.client, run.id), run.status.is_open
            return undo_plan.plan(where.tool_env, now, rows, is_open=is_open, host=where.files_host)

        return await asyncio.to_thread(make_plan)

    async def status(self, prefix: str) -> UndoReport:
        """What is undone so far and what is not, by the ledger alone."""
        run = await self.store.read(self.find_run, prefix)
        fix = "Undo its work by hand, or from an earlier backup restored into another home."
        await self.store.read(pruning.require_unpruned, run.id, fix)
        return await self.store.read(undo_status.status, run.id)

    async def compensate(self, prefix: str) -> UndoReport:
        """Cancels the run if it is open, undoes what can be undone, and says what remains."""
        run = await self.store.read(self.find_run, prefix)
        before = await self.status(run.id)
        if run.status.is_open or before.failed:
            await self._undo(run.id)
        elif run.report is not None and not results.is_undone(run.undo_requests):
            # It has no effect to undo, but other contracts must no longer be given its report.
            await self.store.write(compensation.request_undo, run.id, False)
        after, earlier = await self.status(run.id), {item.id for item in before.undone}
        return replace(after, undone=tuple(item for item in after.undone if item.id not in earlier))

    async def who_used(self, prefix: str) -> str:
        """Names the runs that had its report as a source. Empty if there is none."""
        return await self.store.read(
            lambda db: results.in_words(results.used_by(db, self.find_run(db, prefix)))
        )

    async def _undo(self, run_id: RunId) -> None:
        dispatch = await self.client.dispatch()
        run = await self.store.read(runs.get, run_id)
        await self._share_secrets(run)
        if run.status.is_open:
            try:
                await Runs(self.client).cancel(run_id, roll_back=True)
            except StoredOnly as error:
                if (await self.store.read(runs.get, run_id)).roll_back:
                    raise
                fix = "Ask again once `perdure status` shows the service up."
                raise PerdureError("Nothing is undone: Temporal is away.", fix) from error
            await Runs(self.client).wait(run_id)
            if run.outcome is None:
                return
        try:
            await (await dispatch.compensate(run)).result()
        except WorkflowFailureError as error:
            raise PerdureError(f"Compensation stopped: {error.cause}", "Run it again.") from error
