from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile

import pytest

from perdure.contracts.slots import TickKind, Timetable
from perdure.contracts.triggers import Trigger
from perdure.core.durations import parse_duration

ANCHOR = datetime(2027, 1, 1, 0, 0, 7, tzinfo=UTC)
DAY = timedelta(days=1)


def table(timezone="America/New_York", **written):
    return Timetable(Trigger(timezone=timezone, **written), ANCHOR)


@pytest.mark.parametrize(
    ("written", "tick", "expected"),
    [
        ({"cron": "30 1 * * *"}, "2027-11-07T01:30-04:00", TickKind.SLOT),
        ({"cron": "30 1 * * *"}, "2027-11-07T01:30-05:00", TickKind.SPARE),
        ({"cron": "30 1 * * *"}, "2027-11-07T01:31-05:00", TickKind.BY_HAND),
        ({"cron": "30 1 * * *"}, "2027-11-10T02:30-05:00", TickKind.BY_HAND),
        ({"cron": "30 2 * * *"}, "2027-03-14T03:00-04:00", TickKind.SLOT),
        ({"cron": "0 9 L * *"}, "2028-02-28T09:00-05:00", TickKind.SPARE),
        ({"cron": "* * * * *"}, "2027-05-05T09:00:01Z", TickKind.BY_HAND),
        ({"every": "7h"}, "2027-01-01T07:00:07Z", TickKind.SLOT),
        ({"every": "7h"}, "2027-01-01T00:00:07Z", TickKind.BY_HAND),
        ({"at": "2027-05-05 09:00"}, "2027-05-05T13:00Z", TickKind.SLOT),
        ({"at": "2027-05-05 09:00"}, "2027-05-05T09:00Z", TickKind.BY_HAND),
        ({}, "2027-05-05T09:00Z", TickKind.BY_HAND),
    ],
)
def test_a_tick_is_a_slot_a_spare_or_by_hand(written, tick, expected):
    assert table(**written).classify(datetime.fromisoformat(tick)) is expected


def test_every_does_not_drift_and_ignores_the_anchors_fraction():
    every = Timetable(Trigger(every="5s", timezone="UTC"), ANCHOR.replace(microsecond=900))
    later = ANCHOR + 1000 * DAY
    assert next(every.after(later)) == later + timedelta(seconds=5)


@pytest.mark.parametrize(
    ("zone", "cron", "day", "expected"),
    [
        ("Australia/Lord_Howe", "*/30 9 * * *", "2027-10-03", ["10-03 09:00", "10-03 09:30"]),
        ("America/Santiago", "*/30 0 * * 0", "2027-09-04", ["09-12 00:00", "09-12 00:30"]),
    ],
)
def test_odd_clock_changes_neither_lose_nor_invent_a_slot(zone, cron, day, expected):
    each = table(zone, cron=cron)
    slots = islice(each.after(datetime.fromisoformat(day)), 2)
    assert [f"{slot.astimezone(each.trigger.zone):%m-%d %H:%M}" for slot in slots] == expected


@pytest.mark.parametrize(
    ("written", "window"),
    [
        ({"every": "5s"}, "35s"),
        ({"every": "1d", "jitter": "5m"}, "1h5m30s"),
        ({"cron": "* * * * *"}, "2m30s"),
        ({"cron": "0 9 * * *"}, "1h30s"),
        ({"cron": "0 9 * * *", "catch_up": "0"}, "30s"),
        ({"at": "2027-05-05", "catch_up": "0"}, "36500d"),
    ],
)
def test_an_outage_replays_few_ticks_but_always_a_one_shot(written, window):
    assert table(**written).catch_up_window == parse_duration(window)


@pytest.mark.parametrize("cron", ["*/30 2 * * *", "0 9 * * 1-5", "0 */2 * * *", "0 0 29 2 *"])
def test_the_window_reaches_back_to_the_newest_slot(cron):
    each = table(cron=cron, catch_up="9999d")
    slots = islice(each.after(ANCHOR), 1000 if cron.endswith("* *") else 15)
    assert max(later - earlier for earlier, later in pairwise(slots)) < each.catch_up_window


@pytest.mark.parametrize(
    ("written", "most"),
    [
        ({"every": "5s"}, 535_680),
        ({"every": "7h"}, 107),
        ({"cron": "* * * * *"}, 44_640),
        ({"cron": "0 9 * * 1-5"}, 23),
        ({"cron": "@monthly"}, 2),
        ({"cron": "0 0 29 2 *"}, 1),
        ({"at": "2027-05-05"}, 1),
        ({"webhook": True}, 0),
    ],
)
def test_the_most_slots_in_31_days(written, most):
    assert table(**written).most_in(31 * DAY) == most


@pytest.mark.parametrize("cron", ["0,50 0,23 * * 1,2", "0 9 13 * 5", "15 */7 L,1 * *"])
def test_the_most_slots_is_what_counting_them_gives(cron):
    each = table("UTC", cron=cron)
    slots = list(takewhile((ANCHOR + 28 * 366 * DAY).__gt__, each.after(ANCHOR)))
    for period in map(parse_duration, ["1m", "61m", "1d", "36h", "30d", "400d5h"]):
        counted = max(bisect_left(slots, slot + period) - n for n, slot in enumerate(slots))
        assert each.most_in(period) == counted, period
