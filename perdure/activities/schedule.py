"""A tick of a Temporal Schedule. One that has nothing to do starts no further workflow."""

import asyncio
import logging
from datetime import UTC, datetime

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import ActivityGroup
from perdure.activities.interceptor import TryAgain
from perdure.activities.payloads import ScheduleTick
from perdure.activities.run.end import EndActivities
from perdure.activities.run.start import StartActivities
from perdure.contracts.model import Contract
from perdure.contracts.slots import TickKind
from perdure.core.clock import now
from perdure.core.ids import RunId
from perdure.core.states import RunCause, RunStatus
from perdure.schedules.slots import Slots
from perdure.store import runs, schedules
from perdure.store.tables import RunRow, ScheduleRow
from perdure.telemetry.logs import current_run

log = logging.getLogger(__name__)

_CLOCKS_MAY_DIFFER = 600


class ScheduleActivities(ActivityGroup):
    @activity.defn
    async def tick(self, event: ScheduleTick) -> str:
        """Starts, skips or misses the slot. Returns which, for Temporal's Web UI."""
        # Temporal's clock can be ahead of this machine's. No run starts before its slot.
        if (early := event.slot - now().timestamp()) > _CLOCKS_MAY_DIFFER:
            return "Not a slot that is due."
        if early > 1:
            raise TryAgain("The slot is not due yet.", early)
        is_trusted = self.worker.dispatch.is_trusted()
        if known := await self.store.read(_if_unexpected, event):
            # It may have been resumed in the Web UI, or had its times edited there.
            current = await self.worker.dispatch.reconcile(known)
            if current.revision != known.revision and not known.paused:
                return "The schedule was changed in Temporal. Its times come from its contract."
        run = await self.store.write(_decide, event, is_trusted)
        if run is None:
            by_hand = "" if is_trusted else " To start a run by hand: perdure schedules trigger"
            return f"Not a slot of the schedule as it now stands.{by_hand}"
        # A run that is admitted or sealed is from an earlier attempt, and may have its workflow.
        if run.cause is RunCause.SCHEDULE and not (run.admitted_at or run.outcome):
            run = await self._closed_if_idle(run.id)
        if not run.status.is_open:
            return f"Run {run.id}: {run.status}. {run.reason or ''}"[:300]
        await self.worker.dispatch.start(run)
        return f"Started {run.contract}/{run.id}"

    async def _closed_if_idle(self, run_id: RunId) -> RunRow:
        """Closes a run that has nothing to do. On an error, the run's workflow tries again."""
        current_run.set(run_id)
        try:
            contract = (await self.worker.run_context(run_id)).contract
            async with asyncio.timeout(contract.budget.time.total_seconds()):
                await self._open(run_id, contract)
                await self._close_if_skipped(run_id)
        except Exception as error:
            log.debug("Its workflow takes over, after: %r", error)
        return await self.store.read(runs.get, run_id)

    async def _open(self, run_id: RunId, contract: Contract) -> None:
        """Runs the first activities of `ContractRun`, which later finds their stored results."""
        start = StartActivities(self.worker)
        admission = await start.admit(run_id)
        if admission is None or admission.is_queued or admission.has_worktree or admission.setup:
            return
        may_be_idle = contract.for_each or contract.trigger.when == "changed"
        if may_be_idle or any(each.skip_if for each in contract.sources):
            reads = map(start.read_source, admission.sources)
            if not any(await asyncio.gather(*reads, return_exceptions=True)):
                await start.write_first_prompt(run_id)

    async def _close_if_skipped(self, run_id: RunId) -> None:
        if (await self.store.read(runs.get, run_id)).outcome is RunStatus.SKIPPED:
            end = EndActivities(self.worker)
            closing = await end.plan_closing(run_id)
            if not (closing.deliveries or closing.needs_compensation):
                await end.close(run_id)


def _if_unexpected(db: Session, event: ScheduleTick) -> ScheduleRow | None:
    schedule = db.get(ScheduleRow, (event.schedule.principal, event.schedule.contract))
    if schedule is None or schedule.paused:
        return schedule
    tick = Slots(db, schedule).timetable.classify(datetime.fromtimestamp(event.slot, UTC))
    return schedule if tick is TickKind.BY_HAND else None


def _decide(db: Session, event: ScheduleTick, is_trusted: bool) -> RunRow | None:
    ref = event.schedule
    schedule = schedules.lock(db, ref.principal, ref.contract)
    # A tick that waited for a worker may belong to a timing that has been replaced since.
    if schedule is None or schedule.deleted or schedule.anchor.timestamp() != ref.anchor:
        return None
    slot, fired = (datetime.fromtimestamp(at, UTC) for at in (event.slot, event.fired))
    slots = Slots(db, schedule)
    if is_trusted:
        return slots.on_tick(slot, fired)
    # Only a slot that the row still waits for: no trigger, and no backfill.
    if slots.timetable.classify(slot) is not TickKind.SLOT:
        return None
    is_awaited = schedule.next_slot is not None and schedule.next_slot <= slot
    return slots.on_tick(slot, fired=slot) if is_awaited else slots.known(slot.timestamp())
