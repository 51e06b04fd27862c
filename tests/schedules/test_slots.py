"""What a tick comes to, at times that a test cannot wait for. On both databases."""

from datetime import UTC, datetime, timedelta

import pytest

from perdure.activities import schedule
from perdure.activities.payloads import ScheduleRef, ScheduleTick
from perdure.contracts.model import Contract
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import OWNER
from perdure.core.states import RunStatus
from perdure.effects import lifecycle
from perdure.schedules import lease, post_run, slots
from perdure.store import runs, schedules
from perdure.store.tables import ContractVersionRow, ScheduleRow
from tests.support.books import race
from tests.support.user import REQUIRED

APPLIED = datetime(2030, 3, 28, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
BERLIN = {"cron": "0 9 * * *", "timezone": "Europe/Berlin"}


class Applied:
    def __init__(self, store, monkeypatch, trigger):
        self.store, self.now = store, APPLIED
        self.contract = Contract.model_validate(REQUIRED | {"name": "job", "trigger": trigger})
        monkeypatch.setattr(slots, "now", lambda: self.now)
        store.write_now(self._apply)

    def _apply(self, db):
        body = self.contract.dump()
        runs.keep_version(db, ContractVersionRow(id="v", path="", workspace="", body=body, pins={}))
        schedule = ScheduleRow(principal=OWNER, contract="job", version_id="v", anchor=APPLIED)
        db.add(schedule)
        slots.Slots(db, schedule).look_ahead_from(APPLIED)

    def change(self, change):
        return self.store.write_now(
            lambda db: change(slots.Slots(db, schedules.lock(db, OWNER, "job")))
        )

    def tick(self, slot, late=timedelta()):
        self.now = slot + late
        return self.change(lambda it: it.on_tick(slot, slot))

    def fail(self, run):
        def end(db):
            lifecycle.fail(db, run.id, self.contract, RunFailure(Layer.SOURCE, "Down."))
            post_run.settle(db, run.id, self.contract)
            return lifecycle.close(db, run.id)

        self.store.write_now(lease.take, run.id, self.contract)
        return self.store.write_now(end)

    def records(self):
        found = self.store.read_now(runs.newest, OWNER, limit=5000)
        return sorted(found, key=lambda run: run.slot)


@pytest.fixture
def applied(store, monkeypatch):
    return lambda trigger: Applied(store, monkeypatch, trigger)


def test_nine_in_berlin_stays_nine_across_a_clock_change(applied):
    job = applied(BERLIN)
    job.tick(datetime(2030, 4, 1, 7, tzinfo=UTC))

    assert [run.woke.split()[-1][8:] for run in job.records()] == [
        "29T09:00:00+01:00",
        "30T09:00:00+01:00",
        "31T09:00:00+02:00",
        "01T09:00:00+02:00",
    ]
    assert [run.status for run in job.records()] == ["missed"] * 3 + ["running"]


def test_a_restart_after_the_daily_run_does_not_run_it_again(applied):
    job, slot = applied(BERLIN), datetime(2030, 3, 29, 8, tzinfo=UTC)
    first = job.fail(job.tick(slot))

    assert job.tick(slot, late=30 * MINUTE).id == first.id
    assert job.change(lambda it: it.backfill(slot)).id == first.id
    assert len(job.records()) == 1


@pytest.mark.parametrize(("minutes", "status"), [(59, "running"), (61, "missed")])
def test_the_newest_slot_runs_only_within_catch_up(applied, minutes, status):
    slot = datetime(2030, 3, 29, 8, tzinfo=UTC)

    assert applied(BERLIN).tick(slot, late=minutes * MINUTE).status == status


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2)])
def test_of_ticks_that_waited_only_the_newest_runs_in_whatever_order_they_come(applied, order):
    job = applied({"every": "1m"})
    for number in order:
        job.tick(APPLIED + number * MINUTE, late=(3.5 - number) * MINUTE)

    assert [run.status for run in job.records()] == ["missed", "missed", "running"]


def test_slots_that_no_tick_comes_for_are_recorded_up_to_a_limit(applied):
    job = applied({"every": "1m"})
    job.now = APPLIED + timedelta(days=1)
    for _ in range(2):
        job.change(slots.Slots.on_no_tick)
    records = job.records()

    assert len(records) == 1000 and {run.status for run in records} == {RunStatus.MISSED}
    assert "437 slots before it" in records[0].reason


def test_a_missed_slot_is_backfilled_once(applied):
    job, slot = applied(BERLIN), datetime(2030, 3, 29, 8, tzinfo=UTC)
    missed = job.tick(slot, late=120 * MINUTE)
    made = {job.change(lambda it: it.backfill(slot)).id for _ in range(2)}

    assert len(made) == 1 and missed.id not in made


def test_failures_back_off_and_keep_trying(applied):
    job, tried = applied({"every": "10s"}), []
    for number in range(1, 16):
        run = job.tick(APPLIED + timedelta(seconds=10 * number))
        if run.status is RunStatus.RUNNING:
            tried.append((number, job.fail(run).news))

    assert tried == [(1, ["failed"]), (2, []), (3, []), (5, []), (8, []), (14, [])]


def test_of_runs_that_start_at_once_one_gets_the_lease(applied):
    job = applied(BERLIN)
    made = [job.change(lambda it, n=n: it.run_for(n, "trigger", "by hand")) for n in range(4)]
    taken = race(*(lambda r=r: job.store.write_now(lease.take, r.id, job.contract) for r in made))

    assert [run.id for run in taken if run.admitted_at] == [made[0].id]


def test_a_shared_cluster_can_start_only_the_slot_that_the_row_waits_for(applied):
    job = applied(BERLIN | {"catch_up": "1d"})

    def fire(slot, is_trusted=False):
        ref = ScheduleRef(OWNER, "job", APPLIED.timestamp())
        firing = ScheduleTick(ref, slot.timestamp(), job.now.timestamp())
        return job.store.write_now(schedule._decide, firing, is_trusted)

    due = datetime(2030, 3, 29, 8, tzinfo=UTC)
    before_applying = [due - timedelta(days=days) for days in (1, 30)]
    assert [fire(slot) for slot in (*before_applying, APPLIED)] == [None] * 3
    assert job.records() == []
    job.now = due
    assert fire(due).id == fire(due).id
    assert fire(before_applying[1], is_trusted=True).cause == "backfill"
