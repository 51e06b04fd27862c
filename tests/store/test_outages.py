"""Outages are the gaps between the periods in which some worker could work. On both databases."""

from datetime import UTC, datetime, timedelta

from sqlmodel import select

from perdure.core.ids import OWNER
from perdure.core.states import RunStatus
from perdure.store import outages, runs
from perdure.store.tables.hosts import Uptime

HOUR = timedelta(hours=1)


def at(hours):
    return datetime(2020, 1, 1, tzinfo=UTC) + hours * HOUR


def up(store, since, until):
    return store.write_now(outages.record_uptime, "", at(since), at(until))


def test_only_the_part_of_a_period_that_lies_in_an_outage_is_downtime(store):
    assert up(store, 0, 1) is up(store, 0, 2) is None
    assert up(store, 5, 6) == outages.Outage("", at(2), at(5))
    up(store, 8, 9)

    def down(*periods):
        return store.read_now(outages.downtime, "", [(at(a), at(b)) for a, b in periods]) / HOUR

    assert [down((-5, 20)), down((0, 2)), down((3, 4)), down((1, 3), (7, 9))] == [5, 0, 1, 2]


def test_there_is_no_outage_while_another_worker_works(store):
    up(store, 0, 1)
    up(store, 2, 3)
    up(store, 0, 4)

    assert store.read_now(outages.downtime, "", [(at(0), at(4))]) == timedelta()
    assert store.read_now(outages.unannounced, "") == []


def test_old_periods_are_removed_but_not_the_one_before_a_long_outage(store):
    for day in (0, 100, 300):
        up(store, 24 * day, 24 * day + 1)

    kept = store.read_now(lambda db: sorted(db.exec(select(Uptime.started_at))))
    assert kept == [at(2400), at(7200)]


def test_recent_outages_are_those_that_cost_a_slot(store, books):
    def miss(db, run_id, slot):
        run = runs.get(db, run_id)
        run.slot, run.status, run.outcome = at(slot), RunStatus.MISSED, RunStatus.MISSED

    for since in (0, 5, 10):
        up(store, since, since + 1)
    for slot in (2, 3):
        store.write_now(miss, books.start().id, slot)

    assert store.read_now(outages.recent, OWNER, at(0)) == [
        outages.CostlyOutage("", at(1), at(5), {"job": 2})
    ]
    assert store.read_now(outages.recent, OWNER, at(6)) == []
    assert store.read_now(outages.recent, "another", at(0)) == []
