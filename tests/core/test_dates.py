from datetime import datetime, timedelta

import pytest

from perdure.client.batches.rows import plain_number
from perdure.core.dates import AmbiguousDate, parse_moment
from perdure.core.durations import parse_duration
from perdure.core.text import half_width


def wide(text):
    return "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text)


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("2030/1/2 18:30", ""),
        ("2030-01-02 18.30", ""),
        ("2030. 1. 2. 18:30", ""),
        ("02.01.2030 18:30", ""),
        (wide("2030年1月2日(水) 18時30分"), ""),
        ("2030년 1월 2일 18시 30분", ""),
        ("Jan 2, 2030 at 6:30\u202fPM", ""),
        ("Wed, 02 Jan 2030 18:30:00 JST", "+09:00"),
        ("Wed Jan 02 2030 18:30:00 GMT+0900 (Japan Standard Time)", "+09:00"),
    ],
)
def test_a_date_is_read_as_other_systems_write_it(text, zone):
    assert parse_moment(text).isoformat() == f"2030-01-02T18:30:00{zone}"


@pytest.mark.parametrize(
    "text",
    ["January 2030", "2030/13/01", "2030-01-02 18:30 CST", "2030-01-02 6:30 +9900", "9" * 30],
)
def test_nothing_is_filled_in(text):
    with pytest.raises(ValueError):
        parse_moment(text)


def test_the_order_of_day_and_month_is_not_guessed():
    assert parse_moment("31/01/2030") == parse_moment("1/31/2030")
    assert parse_moment("31/01/2030") == datetime.fromisoformat("2030-01-31")
    with pytest.raises(AmbiguousDate):
        parse_moment("01/02/2030")


def test_full_width_digits_are_digits():
    assert half_width(wide("a-1")) == "a-1"
    assert parse_duration(wide("10m")) == timedelta(minutes=10)
    assert plain_number(wide("-1,234.5"), dot_may_group=False) == "-1234.5"
