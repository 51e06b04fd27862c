from datetime import date
from zoneinfo import ZoneInfo

import pytest

from perdure.integrations.calendar.events import MOST_EVENTS, events_of
from tests.integrations.calendar.calendars import APPLE, GOOGLE, OUTLOOK, calendar

BERLIN = ZoneInfo("Europe/Berlin")
MONDAY = date(2026, 3, 30)


def starts(text, first=MONDAY, days=1, zone=BERLIN):
    found = events_of([text], zone, first, days)
    assert not found["notes"]
    return [(each["title"], each["start"][5:16]) for each in found["events"]]


def test_a_series_follows_its_own_zone_and_its_exceptions():
    assert starts(GOOGLE, date(2026, 3, 27), 9) == [
        ("Stand-up", "03-27T14:00"),
        ("Stand-up", "03-30T15:00"),
        ("Stand-up", "04-03T15:00"),
        ("Moved stand-up", "04-04T17:00"),
    ]


def test_an_event_has_its_people_and_each_occurrence_an_id():
    first, second = events_of([GOOGLE], BERLIN, MONDAY, 5)["events"]

    assert first.pop("id") != second["id"]
    assert first == {
        "title": "Stand-up",
        "all_day": False,
        "tentative": False,
        "location": "",
        "start": "2026-03-30T15:00:00+02:00",
        "end": "2026-03-30T15:15:00+02:00",
        "organizer": "Ann Müller",
        "attendees": ["bob@example.org"],
        "link": "https://meet.google.com/abc-defg-hij",
        "description": "Short, please.\nBring notes.",
    }


def test_outlooks_zones_and_whole_days():
    assert starts(OUTLOOK) == [("Review", "03-30T10:00"), ("Call", "03-30T23:00")]
    assert starts(OUTLOOK, date(2026, 3, 31)) == [("Away", "03-31")]


def test_a_day_has_what_reaches_into_it_and_not_what_ends_as_it_begins():
    assert starts(APPLE) == [
        ("Night train", "03-29T22:00"),
        ("Birthday", "03-30"),
        ("Floating", "03-30T07:00"),
    ]


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_a_whole_day_is_the_same_day_in_every_zone(zone):
    days = [starts(APPLE, date(2027, 3, day), zone=ZoneInfo(zone)) for day in (29, 30, 31)]

    assert days == [[], [("Birthday", "03-30")], []]


@pytest.mark.parametrize(
    "lines",
    [
        "DTSTART:yesterday",
        "SUMMARY:No start",
        "DTSTART:20260330T100000Z\nRRULE:FREQ=OFTEN",
        "DTSTART:19700101T000000Z\nRRULE:FREQ=SECONDLY",
    ],
)
def test_a_broken_event_is_counted_and_hides_no_other(lines):
    text = calendar(f"UID:1\n{lines}", "DTSTART:20260330T100000Z", head="X-WR-TIMEZONE:Nowhere\n")

    found = events_of([text], BERLIN, MONDAY, 1)

    assert len(found["events"]) == 1
    assert found["notes"] == ["[Entries of the calendar that cannot be read: 1.]"]


def test_too_many_events_are_cut_with_a_note():
    text = calendar("UID:1\nDTSTART:20260330T000000Z\nRRULE:FREQ=HOURLY;COUNT=600")

    found = events_of([text], BERLIN, MONDAY, 30)

    assert len(found["events"]) == MOST_EVENTS
    assert found["notes"] == ["[Only the first 500 of 600 events are shown.]"]
