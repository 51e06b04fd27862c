"""Applied contracts: list, pause, resume, trigger, backfill and delete."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Literal, TypeVar

from sqlmodel import Session

from perdure import service
from perdure.client.base import Resource, once_stored
from perdure.client.runs import views
from perdure.client.runs.views import RunView
from perdure.client.schedules import apply_checks, proofs, webhooks
from perdure.contracts.slots import Timetable
from perdure.contracts.triggers import Trigger
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import derived_id, random_id
from perdure.core.messages import JsonObject
from perdure.core.states import RunCause
from perdure.schedules import carry_over, lease, slots
from perdure.service.temporal.schedules import schedule_id
from perdure.store import idle_ticks, runs, schedules
from perdure.store.tables import ContractVersionRow, RunRow, ScheduleRow

T = TypeVar("T")

MOST_BACKFILLED = 1000
_STARTS_SHOWN = 5

Status = Literal["active", "paused", "manual", "finished"]


@dataclass(frozen=True)
class ScheduleView:
    contract: str
    status: Status
    """`manual` if it has no trigger."""
    paused: bool
    reason: str | None
    trigger: JsonObject
    webhook: webhooks.WebhookAddress | None
    next: list[datetime]
    blocked: bool
    """An open run waits for a person, so no other can start. `reason` says for what."""
    overdue: bool
    failures: int
    """How many runs have failed in a row."""
    state: JsonObject
    last_run: RunView | None
    last_result: RunView | None
    """The newest closed run, but for the slots that were skipped or missed."""
    version: str
    file: str
    model: str | None
    schedule_id: str | None
    ui_url: str | None


class Schedules(Resource):
    async def all(self) -> list[ScheduleView]:
        applied = await self.store.read(schedules.applied, self.principal)
        return [await self._viewed(s) for s in applied if s.profile == self.settings.profile]

    async def get(self, name: str) -> ScheduleView:
        return await self._viewed(
            await self.store.read(schedules.find, self.principal, self.settings.profile, name)
        )

    async def pause(self, name: str) -> ScheduleView:
        await self._change(name, lambda it: slots.pause(it.schedule, paused_by(self.principal)))
        return await self.get(name)

    async def resume(self, name: str, *, unproven: bool = False) -> ScheduleView:
        def change(it: slots.Slots) -> None:
            version = it.db.get_one(ContractVersionRow, it.schedule.version_id)
            if not (it.schedule.proven or unproven):
                needed = proofs.needed(it.db, it.schedule, version, it.contract)
                apply_checks.require_proofs({version.path: needed})
            it.schedule.proven = True
            slots.resume(it.db, it.schedule)

        await self._change(name, change)
        return await self.get(name)

    async def delete(self, name: str) -> None:
        """Deletes a schedule. Its runs, its state and its `once_per` keys stay."""
        deleted = await self._change(name, lambda it: slots.delete(it.schedule))
        await (await self.client.dispatch()).reconcile(deleted)

    async def restore(self, name: str, version: str) -> None:
        """Brings a deleted schedule back, unless another version has been applied since."""

        def change(db: Session) -> ScheduleRow:
            schedule = schedules.lock(db, self.principal, name)
            if schedule is None or schedule.version_id != version:
                raise UsageError(f"Another `{name}` has been applied since.")
            if schedule.deleted:
                schedule.deleted, schedule.revision = False, schedule.revision + 1
                slots.Slots(db, schedule).look_ahead_from(now())
            return schedule

        await (await self.client.dispatch()).reconcile(await self.store.write(change))

    async def retime(self, name: str, timing: JsonObject) -> None:
        """Changes keys of the applied version's `trigger`, and nothing else of it."""

        def change(it: slots.Slots) -> ScheduleRow:
            old, schedule = it.db.get_one(ContractVersionRow, it.schedule.version_id), it.schedule
            trigger = Trigger.model_validate(old.body["trigger"] | timing).model_dump(mode="json")
            if trigger != old.body["trigger"]:
                new = {"id": derived_id(old.id, trigger), "body": old.body | {"trigger": trigger}}
                runs.keep_version(
                    it.db, version := ContractVersionRow.model_validate(old, update=new)
                )
                schedule.version_id, schedule.anchor = version.id, now().replace(microsecond=0)
                schedule.revision += 1
                slots.Slots(it.db, schedule).look_ahead_from(now())
            return schedule

        await (await self.client.dispatch()).reconcile(await self._change(name, change))

    async def trigger(self, name: str, *, key: str | None = None) -> RunView:
        """Runs the applied version now, paused or not. The same `key` gives the same run."""
        woke, own = f"triggered by {self.principal}", f"trigger/{key}" if key else random_id()
        run = await self._change(name, lambda it: it.run_for(own, RunCause.TRIGGER, woke))
        return (await self._started([run]))[0]

    async def backfill(self, name: str, start: datetime, end: datetime) -> list[RunView]:
        """A run for each slot from `start` to `end`. They go one at a time, oldest first."""

        def change(it: slots.Slots) -> list[RunRow]:
            return [it.backfill(slot) for slot in _slots_between(it.timetable, start, end)]

        return await self._started(await self._change(name, change))

    async def _change(self, name: str, change: Callable[[slots.Slots], T]) -> T:
        known = await self.store.read(schedules.find, self.principal, self.settings.profile, name)
        await (await self.client.dispatch()).reconcile(known)
        return await self.store.write(
            lambda db: change(slots.Slots(db, schedules.lock(db, self.principal, name) or known))
        )

    async def _started(self, made: list[RunRow]) -> list[RunView]:
        with once_stored():
            dispatch = await self.client.dispatch()
            for run in made:
                if run.status.is_open:
                    await dispatch.start(run)
        return await self.store.read(
            lambda db: [views.run_view(db, self.settings, r) for r in made]
        )

    async def _viewed(self, schedule: ScheduleRow) -> ScheduleView:
        """The schedule's view after reconciling with Temporal, whose Web UI may have changed it."""
        schedule = await (await self.client.dispatch()).reconcile(schedule)
        return await self.store.read(self._view, schedule)

    def _view(self, db: Session, schedule: ScheduleRow) -> ScheduleView:
        it = slots.Slots(db, schedule)
        trigger, status = it.contract.trigger, status_of(it)
        starts = islice(it.timetable.after(now()), _STARTS_SHOWN if status == "active" else 0)
        standing = schedules.contract_state(db, schedule.principal, schedule.contract)
        last = schedules.latest(db, schedules.real_runs(schedule.principal, schedule.contract))
        result = idle_ticks.last_result(db, schedule.principal, schedule.contract)
        in_temporal = schedule_id(self.store, schedule) if trigger.is_timed else None
        blocked = (
            lease.blocker(db, schedule.principal, schedule.contract) if status == "active" else None
        )
        return ScheduleView(
            contract=schedule.contract,
            status=status,
            paused=bool(schedule.paused),
            reason=reason_of(it, status, has_run=any(run.slot for run in last), blocked=blocked),
            trigger=trigger.model_dump(mode="json"),
            next=[trigger.localize(start) for start in starts],
            blocked=blocked is not None,
            overdue=it.is_overdue(),
            webhook=webhooks.address_of(it.contract, self.principal, self.settings),
            failures=standing.failures,
            state=carry_over.state_of(standing, it.contract),
            last_run=views.run_view(db, self.settings, last[0]) if last else None,
            last_result=views.run_view(db, self.settings, result) if result else None,
            version=schedule.version_id,
            file=db.get_one(ContractVersionRow, schedule.version_id).path,
            model=schedule.model,
            schedule_id=in_temporal,
            ui_url=in_temporal and service.schedule_url(self.settings, in_temporal),
        )


def paused_by(principal: str) -> str:
    return f"{principal} paused it."


def status_of(it: slots.Slots) -> Status:
    if it.schedule.paused:
        return "paused"
    if it.contract.trigger.kind == "manual":
        return "manual"
    return "finished" if it.contract.trigger.is_timed and not it.schedule.next_slot else "active"


def reason_of(it: slots.Slots, status: Status, *, has_run: bool, blocked: str | None) -> str | None:
    if status == "finished" and not has_run:
        return f"Its time has passed. To run it: perdure schedules trigger {it.schedule.contract}"
    return it.schedule.paused or blocked


def _slots_between(timetable: Timetable, start: datetime, end: datetime) -> list[datetime]:
    trigger = timetable.trigger
    if not trigger.is_timed:
        raise UsageError("It has no slots.", "Only `cron`, `every` and `at` can be backfilled.")
    start, end = trigger.localize(start), min(trigger.localize(end), now())
    if trigger.every and start <= timetable.anchor:
        # The interval is extended back to before the contract was applied.
        earlier = (timetable.anchor - start) // trigger.every + 1
        timetable = Timetable(trigger, timetable.anchor - earlier * trigger.every)
    due = takewhile(lambda slot: slot <= end, timetable.after(start - timedelta(microseconds=1)))
    found = list(islice(due, MOST_BACKFILLED + 1))
    if len(found) > MOST_BACKFILLED:
        raise UsageError(f"That is more than {MOST_BACKFILLED:,} slots.", "Give a shorter range.")
    if not found:
        raise UsageError("No slot has passed in that range.", "Check --from and --to.")
    return found
