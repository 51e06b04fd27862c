"""Decides what each tick of a Temporal Schedule does: start a run, skip it or record a miss."""

from collections import deque
from datetime import datetime, timedelta
from itertools import takewhile

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.contracts.params import check_values
from perdure.contracts.slots import TickKind, Timetable
from perdure.core.clock import now
from perdure.core.ids import RunId, derived_id
from perdure.core.messages import JsonObject
from perdure.core.states import RunCause, RunStatus
from perdure.store import runs, schedules
from perdure.store.tables import ContractVersionRow, RunRow, ScheduleRow

GRACE = timedelta(seconds=30)
"""How late a tick may be before it counts as late."""

_INSTANT = timedelta(microseconds=1)
_MOST_MISSED = 1000
_FAILURES_BEFORE_BACK_OFF = 3
_FIRST_BACK_OFF = timedelta(seconds=15)
_LONGEST_BACK_OFF = timedelta(hours=1)


class Slots:
    """One applied contract's slots. Whoever changes rows holds `schedules.lock`."""

    def __init__(self, db: Session, schedule: ScheduleRow) -> None:
        self.db = db
        self.schedule = schedule
        self.contract = Contract.model_validate(
            db.get_one(ContractVersionRow, schedule.version_id).body
        )
        self.timetable = Timetable(self.contract.trigger, schedule.anchor)

    def on_tick(self, slot: datetime, fired: datetime) -> RunRow | None:
        """The tick's run, which may be closed already. None if the tick is no slot."""
        kind = self.timetable.classify(slot)
        if kind is TickKind.BY_HAND:
            woke = "triggered in the Temporal Web UI"
            return self.run_for(derived_id(slot.timestamp(), kind), RunCause.TRIGGER, woke)
        if kind is TickKind.SPARE:
            return None
        if fired - slot > self.timetable.catch_up_window + 4 * GRACE:
            return self.backfill(slot)  # Temporal fires nothing this late unless it is asked to.
        if known := self.known(slot.timestamp()):
            return known
        if self.is_stopped(slot):
            return None
        self.record_missed(before=slot)
        if self.schedule.next_slot and self.schedule.next_slot <= slot:
            self.look_ahead_from(slot)
        run = self._slot_run(slot)
        if why := self._why_missed(slot):
            _close_unrun(run, RunStatus.MISSED, why)
        elif why := self._why_held_back(slot):
            _close_unrun(run, RunStatus.SKIPPED, why)
        return run

    def is_stopped(self, moment: datetime) -> bool:
        """Whether the schedule is paused.

        It is paused here at `stop.at`, unless resumed since then.
        """
        if self.contract.stop.at:
            stop_at = self.contract.trigger.localize(self.contract.stop.at)
            resumed = self.schedule.resumed_at
            if moment >= stop_at and not (resumed and resumed >= stop_at):
                pause(self.schedule, "Its `stop.at` has passed.")
        return self.schedule.paused is not None

    def backfill(self, slot: datetime) -> RunRow:
        """Returns the slot's run.

        A slot that was missed or skipped gets a new run, but only once.
        """
        known = self.known(slot.timestamp())
        if known and (known.admitted_at or known.outcome is None):
            return known
        # If the slot has no run, the backfill takes the slot's own id, so that a late tick finds
        # it.
        key = f"{slot.timestamp()}/backfill" if known else slot.timestamp()
        return self.run_for(key, RunCause.BACKFILL, f"backfilled for {self._local(slot)}", slot)

    def record_missed(self, before: datetime) -> None:
        """Records the slots that no tick will come for as missed, as after an outage."""
        first = self.schedule.next_slot
        if first is None or first >= before:
            return
        due = takewhile(lambda slot: slot < before, self.timetable.after(first - _INSTANT))
        for index, (earlier, slot) in enumerate(deque(enumerate(due), _MOST_MISSED)):
            if self.known(slot.timestamp()) is None:
                why = "The service did not get to it in time."
                if index == 0 and earlier:
                    why += f" Nor to the {earlier:,} slots before it, which have no record."
                _close_unrun(self._slot_run(slot), RunStatus.MISSED, why)
        self.look_ahead_from(before - _INSTANT)

    def is_overdue(self) -> bool:
        due = self.schedule.next_slot
        is_late = due is not None and due + self.contract.trigger.jitter + GRACE < now()
        return is_late and not self.schedule.paused

    def on_no_tick(self) -> None:
        """Handles an overdue slot.

        A one-shot runs however late, and others are missed after `catch_up`.
        """
        if self.schedule.paused or self.schedule.next_slot is None:
            return
        if self.contract.trigger.at:
            if self.schedule.next_slot + self.contract.trigger.jitter < now():
                self.on_tick(self.schedule.next_slot, now())
        else:
            self.record_missed(before=now() - self.timetable.catch_up_window - GRACE)

    def look_ahead_from(self, moment: datetime) -> None:
        self.schedule.next_slot = next(self.timetable.after(moment), None)

    def known(self, key: object) -> RunRow | None:
        return self.db.get(RunRow, self._id(key))

    def run_for(
        self,
        key: object,
        cause: RunCause,
        woke: str,
        slot: datetime | None = None,
        *,
        inputs: JsonObject | None = None,
    ) -> RunRow:
        """Returns the contract's run with this key, and creates it if there is none."""
        schedule = self.schedule
        run = self.known(key) or RunRow(
            id=self._id(key),
            principal=schedule.principal,
            profile=schedule.profile,
            contract=schedule.contract,
            version_id=schedule.version_id,
            model=schedule.model,
            variables=schedule.variables,
            search_path=schedule.search_path,
            inputs=check_values(self.contract.inputs, inputs or {}, "input"),
            cause=cause,
            woke=woke,
            slot=slot,
        )
        self.db.add(run)
        return run

    def _slot_run(self, slot: datetime) -> RunRow:
        woke = f"scheduled for {self._local(slot)}"
        return self.run_for(slot.timestamp(), RunCause.SCHEDULE, woke, slot)

    def _why_missed(self, slot: datetime) -> str | None:
        trigger, moment = self.contract.trigger, now()
        if trigger.at:
            return None
        if next(self.timetable.after(slot), moment) + trigger.jitter < moment:
            return "A newer slot was due by the time that the service got to it."
        if moment - slot > max(trigger.catch_up, GRACE) + trigger.jitter:
            return "The service got to it later than `catch_up` allows."
        return None

    def _why_held_back(self, slot: datetime) -> str | None:
        stored = schedules.contract_state(self.db, self.schedule.principal, self.schedule.contract)
        doublings = stored.failures - _FAILURES_BEFORE_BACK_OFF
        if doublings < 0 or stored.failed_at is None:
            return None
        back_off = min(_FIRST_BACK_OFF * 2 ** min(doublings, 10), _LONGEST_BACK_OFF)
        if slot >= stored.failed_at + back_off:
            return None
        until = self._local(stored.failed_at + back_off)
        return f"After {stored.failures} failures in a row, it backs off until {until}."

    def _id(self, key: object) -> RunId:
        return runs.id_for(self.db, self.schedule.principal, self.schedule.contract, key)

    def _local(self, moment: datetime) -> str:
        return self.contract.trigger.localize(moment).isoformat(timespec="seconds")


def pause(schedule: ScheduleRow, why: str) -> None:
    if schedule.paused is None:
        schedule.paused = why
        schedule.revision += 1


def resume(db: Session, schedule: ScheduleRow) -> None:
    """Resumes a schedule.

    Slots during the pause do not count as missed, and stop rules start over.
    """
    if schedule.paused is not None:
        schedule.paused, schedule.resumed_at = None, now()
        schedule.revision += 1
        Slots(db, schedule).look_ahead_from(now())
        forget_failures(db, schedule)


def delete(schedule: ScheduleRow) -> ScheduleRow:
    """Flags the schedule as deleted.

    The row stays, so that the janitor can still update Temporal.
    """
    schedule.deleted, schedule.next_slot = True, None
    schedule.revision += 1
    return schedule


def forget_failures(db: Session, schedule: ScheduleRow) -> None:
    """Ends the back-off. The incident stays open, so that its recovery is still reported."""
    schedules.contract_state(db, schedule.principal, schedule.contract).failures = 0


def _close_unrun(run: RunRow, status: RunStatus, why: str) -> None:
    run.status = run.outcome = status
    run.reason, run.news, run.ended_at = why, [], now()
