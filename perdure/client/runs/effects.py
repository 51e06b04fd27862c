"""Read the ledger, resolve effects in doubt, and compensate."""

import asyncio
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlmodel import Session
from temporalio.client import WorkflowFailureError

from perdure.client.base import Resource, once_stored
from perdure.client.runs import views
from perdure.client.runs.resource import Runs
from perdure.client.runs.views import EffectView
from perdure.client.runs.workspace import workspace_of
from perdure.config import run_variables
from perdure.contracts.model import Contract
from perdure.core.errors import PerdureError, StoredOnly, UsageError
from perdure.core.ids import RunId
from perdure.core.states import EffectRole, EffectState
from perdure.effects import compensation, ledger, receipts, rulings, undo_plan, undo_status
from perdure.effects.undo_plan import UndoPlanView
from perdure.effects.undo_status import UndoReport
from perdure.maintenance import pruning
from perdure.schedules import results
from perdure.store import effects, items, runs
from perdure.store.paging import Cursor
from perdure.store.tables import RunRow
from perdure.tools.actions.declared import LARGEST_RECEIPT, fits_receipt, missing_result
from perdure.tools.base import ToolEnvironment
from perdure.tools.tool_names import built_ins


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
        Another principal's effect is listed only while this one may resolve it.
        """

        def query(db: Session) -> list[EffectView]:
            if run is None:
                me, profile = self.principal, None if every_profile else self.settings.profile
                asked = [e.id for e in rulings.pending(db, me) if e.principal != me]
                found = effects.newest(
                    db, me, profile, state=state, limit=limit, after=after, also=asked
                )
                return [views.effect_view_for(db, effect, me) for effect in found]
            row = self.find_run(db, run)
            found = [*effects.of_run(db, row.id), *items.calls_of_children(db, row)]
            labels = receipts.labels(found)
            return [
                views.effect_view(e, labels[e.id])
                for e in found
                if state in (None, e.state)
                if e.role is EffectRole.CALL or e.state is EffectState.IN_DOUBT
            ]

        return await self.store.read(query)

    async def resolve(
        self, prefix: str, *, happened: bool, as_of: datetime | None, result: Any = None
    ) -> EffectView:
        """`as_of` is the `tried_at` that the person saw. None resolves the latest try."""
        if result is not None:
            result = await self.store.read(self._checked_result, prefix, happened, result)
        effect = await self.store.write(
            ledger.rule, self.principal, prefix, happened=happened, as_of=as_of, result=result
        )
        if effect.role is EffectRole.DELIVERY and effect.may_retry:
            with once_stored():
                dispatch = await self.client.dispatch()
                await self._share_secrets(await self.store.read(runs.get, effect.run_id))
                await dispatch.send_again(effect)
        await self.client.wake(effect.run_id)
        return await self.store.read(views.effect_view_for, effect, self.principal)

    def _checked_result(self, db: Session, prefix: str, happened: bool, result: Any) -> Any:
        """Returns the result, masked. Raises UsageError unless the effect's undo could use it."""
        effect = rulings.find(db, self.principal, prefix)
        if effect.principal != self.principal:  # It decides what the undo will be sent to.
            raise UsageError(f"Only {effect.principal} can give a result.", "Leave the result out.")
        if not happened:
            raise UsageError("What did not happen has no result.", "Leave the result out.")
        if effect.role is not EffectRole.CALL or effect.tool in built_ins():
            cause = "Only a call of an action, a Python tool or an MCP tool takes a result."
            raise UsageError(cause, "Leave the result out.")
        if not fits_receipt(result):
            cause = f"A result must be JSON of up to {LARGEST_RECEIPT:,} characters."
            raise UsageError(cause, "Give only the fields that the undo uses.")
        contract = Contract.model_validate(runs.with_version(db, effect.run_id)[1].body)
        stated = contract.actions.get(effect.tool) or contract.mcp.get(effect.tool)
        if stated and stated.undo and (lacking := missing_result(stated.undo.model_dump(), result)):
            raise UsageError(f"Its undo needs `{lacking}`, which this result lacks.", "Add that.")
        return self.settings.masker(contract.secret_names).data(result)

    async def _share_secrets(self, run: RunRow) -> None:
        exported = run_variables.to_share(run.variables, self.settings)
        await self.client.share({name: v for name, v in exported.items() if v})

    async def plan(self, prefix: str) -> UndoPlanView:
        """Looks at the run's files, and changes nothing."""
        run = await self.store.read(self.find_run, prefix)
        now, rows = await self.status(run.id), await self.store.read(effects.of_run, run.id)
        rows = [*rows, *await self.store.read(items.calls_of_children, run)]

        def env_of(child: RunId) -> ToolEnvironment:
            return workspace_of(self.client, child).tool_env

        def make_plan() -> UndoPlanView:
            where, is_open = workspace_of(self.client, run.id), run.status.is_open
            return undo_plan.plan(
                where.tool_env, now, rows, is_open=is_open, host=where.files_host, env_of=env_of
            )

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
        elif (run.report is not None or run.item or run.has_chosen_items) and not results.is_undone(
            run.undo_requests
        ):
            # It has no effect to undo, but other contracts must no longer be given its report,
            # and its items must not be tried again.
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
            # A cancellation leaves the items that were done by then.
            if (
                run.outcome is None
                and not (await self.store.read(runs.get, run_id)).has_chosen_items
            ):
                return
        try:
            await (await dispatch.compensate(run)).result()
        except WorkflowFailureError as error:
            raise PerdureError(f"Compensation stopped: {error.cause}", "Run it again.") from error
