"""What the real server says it will do with each spec."""

import random
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta, timezone
from itertools import islice, pairwise, takewhile
from uuid import uuid4

import pytest
from cronsim import CronSim
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleRange,
    ScheduleState,
)

from perdure.contracts.slots import TickKind, Timetable
from perdure.contracts.triggers import Trigger, cron_times, next_starts
from perdure.core.clock import now
from perdure.service.temporal.calendars import spec_for
from tests.support.waiting import eventually

SECOND, DAY = timedelta(seconds=1), timedelta(days=1)
START = datetime(2027, 1, 1, 0, 0, 7, tzinfo=UTC)
END = START + 731 * DAY
MOST_IN_ONE_ANSWER = 1000

ORDINARY_ZONES = ["Europe/Berlin", "America/New_York", "UTC", "Asia/Kathmandu"]
ODD_ZONES = [
    *("America/Santiago", "America/Havana", "America/Nuuk", "Africa/Cairo"),  # at midnight
    *("Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Chatham"),  # not one hour on the hour
]
LINES = [
    *("30 2 * * *", "30 1 * * *", "0 0 * * 7", "30 23 * * SAT", "0 9 13 * 5", "0 9 */2 * 0"),
    *("0 2 * * 1#2,0#1", "0 0 L * *", "15 2 * * 5L,7L", "0 9 LW * *", "0 * * * *", "*/20 2 * * 0"),
]


def seeded_line(seed):
    pick = random.Random(seed).choice
    minute = pick(["0", "30", "59", "15,45", "5-35/10", "*/20", "*/7", "10/25", "*"])
    hour = pick(["0", "1", "2", "3", "23", "0-3", "1,2", "22-23,0", "*/2", "*/5", "0-23", "*"])
    date = pick(["*", "*", "*", "1-7", "*/2", "13,L", "LW", "25-31", "1-31"])
    month = pick(["*", "*", "*", "MAR-APR,sep-nov", "*/3", "2,10"])
    weekday = pick(["*", "*", "0", "7", "6", "1-5", "fri-sat", "*/2", "0L", "SUN#1", "5-7", "0#5"])
    return f"{minute} {hour} {date} {month} {weekday}"


@pytest.fixture
async def client(temporal_address):
    return await Client.connect(temporal_address)


@asynccontextmanager
async def scheduled(client, timetable, paused=True):
    name = f"calendar-{uuid4()}"
    policy = SchedulePolicy(ScheduleOverlapPolicy.ALLOW_ALL, timetable.catch_up_window)
    action = ScheduleActionStartWorkflow("Any", id=name, task_queue="nobody")
    schedule = Schedule(action, spec_for(timetable), policy, ScheduleState(paused=paused))
    handle = await client.create_schedule(name, schedule)
    try:
        yield handle
    finally:
        await handle.delete()


async def ticks(client, handle, start, end):
    request = ListScheduleMatchingTimesRequest(namespace=client.namespace, schedule_id=handle.id)
    request.start_time.FromDatetime(start)
    request.end_time.FromDatetime(end)
    answer = await client.workflow_service.list_schedule_matching_times(request, retry=True)
    found = [each.ToDatetime(UTC) for each in answer.start_time]
    if len(found) == MOST_IN_ONE_ANSWER:
        found += await ticks(client, handle, found[-1], end)
    return found


def by_cronsim(table, start, end):
    line, zone = table.trigger.cron, table.trigger.zone
    stretches = [(start, end, zone)]
    if table.trigger.timezone in ODD_ZONES and any(f[0] == "*" for f in line.split()[:2]):
        # Such a line just follows the clock, and cronsim misreads these clocks as they change.
        cuts = [change - SECOND for change in table.clock_changes() if start < change < end]
        stretches = [
            (low, high, timezone(high.astimezone(zone).utcoffset()))
            for low, high in pairwise([start, *cuts, end])
        ]
    found = set()
    for low, high, clock in stretches:
        times = (each.astimezone(UTC) for each in CronSim(line, low.astimezone(clock)))
        found.update(takewhile(high.__ge__, times))
    return sorted(found)


def windows(table):
    """Both years, or for a dense line the days around each clock change and a leap day."""
    a_day = len(cron_times(table.trigger.cron))
    if a_day == 1 or next(islice(table.after(START), 400, None), END) >= END:
        return [(START, END)]
    reach = timedelta(hours=26 if a_day < 100 else 4, seconds=7)
    changes = takewhile(END.__gt__, table.clock_changes())
    return [(at - reach, at + reach) for at in (*changes, datetime(2028, 2, 29, tzinfo=UTC))]


@pytest.mark.parametrize("zone", ORDINARY_ZONES + ODD_ZONES)
async def test_the_slots_that_would_really_run_are_cronsims_and_explains(client, zone):
    for line in LINES + [seeded_line(f"{zone} {n}") for n in range(5)]:
        table = Timetable(Trigger(cron=line, timezone=zone), START)
        async with scheduled(client, table) as handle:
            for start, end in windows(table):
                expected = by_cronsim(table, start, end)
                fired = [(t, table.classify(t)) for t in await ticks(client, handle, start, end)]
                assert [t for t, kind in fired if kind is TickKind.SLOT] == expected, line
                assert [t for t, kind in fired if kind is TickKind.BY_HAND] == [], line
                told = next_starts(table.trigger, start, len(expected) + 1)
                assert [t.astimezone(UTC) for t in told if t <= end] == expected, line


@pytest.mark.parametrize(
    ("line", "spare"),
    [
        ("0 9 * * 1-5", 0),
        ("0 9 13 * 5", 0),
        ("0 9 * * 1#2", 0),
        ("0 9 L * *", 1),
        ("0 9 LW * *", 1),
    ],
)
async def test_an_ordinary_line_has_next_to_no_spare_ticks(client, line, spare):
    table = Timetable(Trigger(cron=line, timezone="Europe/Berlin"), START)
    async with scheduled(client, table) as handle:
        fired = await ticks(client, handle, START, END)
    assert len(fired) == len(by_cronsim(table, START, END)) + spare


def test_an_ordinary_line_is_one_calendar_in_its_own_zone():
    spec = spec_for(
        Timetable(Trigger(cron="*/15 9-17 * * MON-FRI", timezone="Europe/Paris"), START)
    )
    (calendar,) = spec.calendars
    assert (spec.time_zone_name, spec.intervals) == ("Europe/Paris", [])
    assert calendar.minute == [ScheduleRange(0, 45, 15)]
    assert (calendar.hour, calendar.day_of_week) == ([ScheduleRange(9, 17)], [ScheduleRange(1, 5)])


@pytest.mark.parametrize("line", ["30 2 * * *", "* 0-5 * * *"])
async def test_clock_changes_are_covered_in_the_tenth_year(client, line):
    table = Timetable(Trigger(cron=line, timezone="Europe/Berlin"), START)
    async with scheduled(client, table) as handle:
        for day in (datetime(2036, 3, 29, 12, tzinfo=UTC), datetime(2036, 10, 25, 12, tzinfo=UTC)):
            fired = await ticks(client, handle, day, day + DAY)
            assert set(fired) >= set(by_cronsim(table, day, day + DAY)) != set()


@pytest.mark.parametrize("every", ["5s", "7h", "45d", "1000w"])
async def test_every_counts_from_its_anchor(client, every):
    table = Timetable(Trigger(every=every, timezone="Europe/Berlin"), now())
    step = table.trigger.every
    async with scheduled(client, table) as handle:
        fired = await ticks(client, handle, table.anchor - 3 * step, table.anchor + 3 * step)
    assert fired == [table.anchor + n * step for n in (1, 2, 3)]
    assert {table.classify(tick) for tick in fired} == {TickKind.SLOT}


@pytest.mark.parametrize(
    ("zone", "at", "expected"),
    [
        ("Europe/Berlin", "2027-06-01 06:30:15.5", ["2027-06-01T04:30:15Z"]),
        ("Europe/Berlin", "2027-10-31 02:30", ["2027-10-31T00:30Z"]),
        ("Europe/Berlin", "2027-10-31 02:30+01:00", ["2027-10-31T01:30Z"]),
        ("America/New_York", "2027-11-07 01:30", ["2027-11-07T05:30Z"]),
        ("Europe/Berlin", "2027-03-28 02:30", ["2027-03-28T01:30Z"]),
        ("Europe/Berlin", "1999-01-01", []),
    ],
)
async def test_at_fires_once(client, zone, at, expected):
    table = Timetable(Trigger(at=at, timezone=zone), START)
    async with scheduled(client, table) as handle:
        fired = await ticks(client, handle, START, END)
    assert fired == [datetime.fromisoformat(each) for each in expected]
    assert all(table.classify(tick) is TickKind.SLOT for tick in fired)


async def test_a_workflow_is_told_its_slot_without_the_jitter(client):
    table = Timetable(Trigger(every="5s", jitter="4s", timezone="UTC"), now())
    async with scheduled(client, table, paused=False) as handle:

        async def actions():
            return (await handle.describe()).info.recent_actions

        first = (await eventually(actions))[0]
    workflow = await client.get_workflow_handle(first.action.workflow_id).describe()
    (told,) = workflow.search_attributes["TemporalScheduledStartTime"]
    assert table.classify(told) is TickKind.SLOT
    assert told <= first.scheduled_at <= told + 4 * SECOND
