"""A tick of a Temporal Schedule."""

from datetime import UTC, datetime

from sqlmodel import Session
from temporalio import activity

from perdure.activities.guard import TryAgain
from perdure.activities.job import Activities
from perdure.activities.payloads import Firing
from perdure.contracts.slots import Tick
from perdure.core.clock import now
from perdure.schedules.slots import Slots
from perdure.store import schedules
from perdure.store.tables import Run, Schedule

_CLOCKS_MAY_DIFFER = 600


class Ticking(Activities):
    @activity.defn
    async def tick(self, firing: Firing) -> str:
        """Returns what came of it, for the Web UI."""
        # Temporal's clock can be ahead of this machine's. No run starts before its slot.
        if (early := firing.slot - now().timestamp()) > _CLOCKS_MAY_DIFFER:
            return "Not a slot that is due."
        if early > 1:
            raise TryAgain("The slot is not due yet.", early)
        is_trusted = self.desk.dispatch.is_trusted()
        if known := await self.store.read(_if_unexpected, firing):
            # It may have been resumed in the Web UI, or had its times edited there.
            current = await self.desk.dispatch.reconcile(known)
            if current.revision != known.revision and not known.paused:
                return "The schedule was changed in Temporal. Its times come from its contract."
        run = await self.store.write(_decide, firing, is_trusted)
        if run is None:
            by_hand = "" if is_trusted else " To start a run by hand: perdure schedules trigger"
            return f"Not a slot of the schedule as it now stands.{by_hand}"
        if not run.status.is_open:
            return f"Run {run.id}: {run.status}. {run.reason or ''}"[:300]
        await self.desk.dispatch.start(run)
        return f"Started {run.contract}/{run.id}"


def _if_unexpected(db: Session, firing: Firing) -> Schedule | None:
    schedule = db.get(Schedule, (firing.schedule.principal, firing.schedule.contract))
    if schedule is None or schedule.paused:
        return schedule
    tick = Slots(db, schedule).timetable.classify(datetime.fromtimestamp(firing.slot, UTC))
    return schedule if tick is Tick.BY_HAND else None


def _decide(db: Session, firing: Firing, is_trusted: bool) -> Run | None:
    ref = firing.schedule
    schedule = schedules.lock(db, ref.principal, ref.contract)
    # A tick that waited for a worker may belong to a timing that has been replaced since.
    if schedule is None or schedule.deleted or schedule.anchor.timestamp() != ref.anchor:
        return None
    slot, fired = (datetime.fromtimestamp(at, UTC) for at in (firing.slot, firing.fired))
    slots = Slots(db, schedule)
    if is_trusted:
        return slots.on_tick(slot, fired)
    # Only a slot that the row still waits for: no trigger, and no backfill.
    if slots.timetable.classify(slot) is not Tick.SLOT:
        return None
    is_awaited = schedule.next_slot is not None and schedule.next_slot <= slot
    return slots.on_tick(slot, fired=slot) if is_awaited else slots.known(slot.timestamp())
