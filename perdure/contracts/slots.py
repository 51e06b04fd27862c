"""A trigger's slots (its scheduled times), and how to classify each tick of its Temporal Schedule.

A Schedule cannot express all that crontab can, so it fires at every slot and at a few other times.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import pairwise, product
from typing import Self

from cronsim import CronSim

from perdure.contracts.triggers import Trigger, cron_times, follows_the_clock, starts_after

HORIZON = timedelta(days=3653)
"""For how long after the anchor a Schedule has entries for the days when the clocks change."""

_SECOND = timedelta(seconds=1)
_DAY = timedelta(days=1)
_WEEK = timedelta(weeks=1)
_MARGIN = timedelta(seconds=30)
_FOR_EVER = timedelta(days=36_500)
# Dates and weekdays fall together in the same way every 28 years.
_CYCLE = (date(2001, 1, 1), date(2029, 1, 1))
_MONTHS_BY_LENGTH = {31: (1, 3, 5, 7, 8, 10, 12), 30: (4, 6, 9, 11), 29: (2,), 28: (2,)}


class TickKind(StrEnum):
    SLOT = "slot"
    SPARE = "spare"
    """The Schedule fired where crontab would not, such as at the second 01:30."""
    BY_HAND = "by_hand"
    """The Schedule does not fire at this time, so someone triggered it."""


@dataclass(frozen=True)
class Days:
    """The days that match all three sets. Sunday is weekday 0."""

    months: frozenset[int] = frozenset(range(1, 13))
    dates: frozenset[int] = frozenset(range(1, 32))
    weekdays: frozenset[int] = frozenset(range(7))

    def __and__(self, other: Self) -> "Days":
        return Days(
            self.months & other.months, self.dates & other.dates, self.weekdays & other.weekdays
        )

    def __contains__(self, day: date) -> bool:
        weekday = day.isoweekday() % 7
        return day.month in self.months and day.day in self.dates and weekday in self.weekdays


@dataclass(frozen=True)
class CronPattern:
    """A cron line as a Schedule can express it. It matches extra days only at February's end."""

    minutes: frozenset[int]
    hours: frozenset[int]
    days: tuple[Days, ...]
    hourly: bool
    """Whether every hour is alike, so that a clock change of a whole hour makes no difference."""

    @classmethod
    def of(cls, cron: str) -> Self:
        fields = CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC))
        by_date, by_weekday = list(_by_date(fields.days)), list(_by_weekday(fields.weekdays))
        both = [one & other for one, other in product(by_date, by_weekday)]
        months = Days(months=frozenset(fields.months))
        found = (each & months for each in (both if fields.day_and else by_date + by_weekday))
        days = tuple(dict.fromkeys(d for d in found if d.months and d.dates and d.weekdays))
        hourly = follows_the_clock(cron) and len(fields.hours) == 24 and Days() in days
        return cls(frozenset(fields.minutes), frozenset(fields.hours), days, hourly)

    def matches(self, wall: datetime) -> bool:
        on_the_day = any(wall in each for each in self.days)
        return on_the_day and wall.hour in self.hours and wall.minute in self.minutes

    def minutes_in_utc(self, offsets: Iterable[timedelta]) -> frozenset[int]:
        shifts = {offset // timedelta(minutes=1) for offset in offsets}
        return frozenset((minute - shift) % 60 for minute in self.minutes for shift in shifts)


@dataclass(frozen=True)
class Timetable:
    trigger: Trigger
    anchor: datetime
    """The moment of apply, cut to whole seconds. `every` first fires one interval after it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "anchor", self.anchor.astimezone(UTC).replace(microsecond=0))

    def after(self, moment: datetime) -> Iterator[datetime]:
        """The slots that are later than `moment`, in UTC and before jitter."""
        return starts_after(self.trigger, moment, self.anchor)

    def classify(self, tick: datetime) -> TickKind:
        """What it means that the Schedule started a workflow for this time, before jitter."""
        tick = tick.astimezone(UTC)
        if next(self.after(tick - _SECOND), None) == tick:
            return TickKind.SLOT
        spare = self.trigger.cron and self._fires(CronPattern.of(self.trigger.cron), tick)
        return TickKind.SPARE if spare else TickKind.BY_HAND

    @property
    def catch_up_window(self) -> timedelta:
        """How late Temporal may fire a tick: enough for the newest slot, and few before it."""
        trigger = self.trigger
        if trigger.cron:
            # Twice, because the slot between two gaps can fall in an hour that is skipped.
            gap = 2 * _longest_gap(trigger.cron)
        elif trigger.every:
            gap = trigger.every
        else:
            return _FOR_EVER
        return min(trigger.catch_up, gap) + trigger.jitter + _MARGIN

    def most_in(self, period: timedelta) -> int:
        """The most slots in any stretch of this length. For cron, a length on the wall clock."""
        if period <= timedelta():
            return 0
        if self.trigger.cron:
            return _most_in(self.trigger.cron, period)
        if self.trigger.every:
            return -(-period // self.trigger.every)
        return 1 if self.trigger.at else 0

    def clock_changes(self) -> Iterator[datetime]:
        """The first second of each new offset, from a week before the anchor to the horizon."""
        zone = self.trigger.zone
        for week in range(-1, HORIZON // _WEEK + 1):
            start = self.anchor + week * _WEEK
            low, high, before = start, start + _WEEK, offset_at(start, zone)
            if offset_at(high, zone) == before:
                continue
            while high - low > _SECOND:
                middle = (low + (high - low) / 2).replace(microsecond=0)
                low, high = (middle, high) if offset_at(middle, zone) == before else (low, middle)
            yield high

    @cached_property
    def offsets(self) -> set[timedelta]:
        """Each offset from UTC that the zone has, up to the horizon."""
        zone = self.trigger.zone
        return {offset_at(moment, zone) for moment in (self.anchor, *self.clock_changes())}

    def _fires(self, pattern: CronPattern, tick: datetime) -> bool:
        if tick.second or tick.microsecond:
            return False
        if pattern.hourly:
            return tick.minute in pattern.minutes_in_utc(self.offsets)
        zone = self.trigger.zone
        around = {offset_at(tick - _DAY, zone), offset_at(tick + _DAY, zone)}
        if len(around) > 1:
            # Near a clock change, the server also fires at hours and on days that nobody named.
            return tick.minute in pattern.minutes_in_utc(around)
        return pattern.matches(tick.astimezone(zone))


def offset_at(moment: datetime, zone: tzinfo) -> timedelta:
    return moment.astimezone(zone).utcoffset() or timedelta()


def _by_date(dates: set[int]) -> Iterator[Days]:
    yield Days(dates=frozenset(each for each in dates if each > 0))
    for last, months in _MONTHS_BY_LENGTH.items():
        if CronSim.LAST in dates:
            yield Days(frozenset(months), frozenset({last}))
        if CronSim.LAST_WEEKDAY in dates:
            yield Days(frozenset(months), frozenset({last}), frozenset(range(1, 6)))
            yield Days(frozenset(months), frozenset({last - 2, last - 1}), frozenset({5}))


def _by_weekday(weekdays: set[int | tuple[int, int]]) -> Iterator[Days]:
    yield Days(weekdays=frozenset(each % 7 for each in weekdays if isinstance(each, int)))
    for number, nth in sorted(each for each in weekdays if isinstance(each, tuple)):
        weekday = Days(weekdays=frozenset({number % 7}))
        if nth == CronSim.LAST:
            for last, months in _MONTHS_BY_LENGTH.items():
                yield weekday & Days(frozenset(months), frozenset(range(last - 6, last + 1)))
        else:
            yield weekday & Days(dates=frozenset(range(7 * nth - 6, 7 * nth + 1)))


@lru_cache(maxsize=16)
def _cycle(cron: str) -> tuple[list[int], list[int], int]:
    """The cron line's days in one 28-year cycle, its seconds of the day, and the cycle's length."""
    first, end = _CYCLE
    fields = CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC))
    dates = enumerate(map(date.fromordinal, range(first.toordinal(), end.toordinal())))
    days = [n for n, day in dates if day.month in fields.months and fields.match_day(day)]
    seconds = [each.hour * 3600 + each.minute * 60 for each in cron_times(cron)]
    return days, seconds, (end - first).days


def _longest_gap(cron: str) -> timedelta:
    days, seconds, length = _cycle(cron)
    apart = max(later - earlier for earlier, later in pairwise([*days, days[0] + length]))
    overnight = apart * _DAY - (seconds[-1] - seconds[0]) * _SECOND
    return max([overnight, *((later - earlier) * _SECOND for earlier, later in pairwise(seconds))])


def _most_in(cron: str, period: timedelta) -> int:
    days, seconds, length = _cycle(cron)
    whole, rest = period.days, (period % _DAY).total_seconds()

    def days_before(day: int) -> int:
        cycles, within = divmod(day, length)
        return cycles * len(days) + bisect_left(days, within)

    # The fullest stretch begins at a slot, and ends `whole` days later or on the day after that.
    # Many first days give the same counts, so each time of day is tried once for each kind.
    kinds = {
        tuple(days_before(day + whole + more) - before for more in range(3))
        for before, day in enumerate(days)
    }
    return max(
        full * len(seconds)
        - skipped
        + (with_last - full) * bisect_left(seconds, start + rest)
        + (with_next - with_last) * bisect_left(seconds, start + rest - _DAY.total_seconds())
        for full, with_last, with_next in kinds
        for skipped, start in enumerate(seconds)
    )
