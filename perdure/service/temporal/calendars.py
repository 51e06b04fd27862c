"""Converts a timetable to a Temporal Schedule spec that fires at every slot, and seldom otherwise.

The server's calendars go wrong when the clocks change. They drop a time that is skipped. East of
Greenwich they drop the first pass of an hour that is repeated. They take a day without a midnight
for the weekday before. So each slot at risk gets an entry of its own, up to `slots.HORIZON`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile

from temporalio.client import (
    ScheduleCalendarSpec,
    ScheduleIntervalSpec,
    ScheduleRange,
    ScheduleSpec,
)

from perdure.contracts.slots import CronPattern, Timetable, offset_at

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_HOUR = timedelta(hours=1)
_DAY = timedelta(days=1)
_LONGEST_COMMENT = 200


def spec_for(timetable: Timetable) -> ScheduleSpec:
    """Builds the spec.

    It never fires if there is no future slot, as for a webhook or a past `at`.
    """
    trigger = timetable.trigger
    first = next(timetable.after(timetable.anchor), None)
    if first is None:
        return ScheduleSpec()
    if trigger.cron:
        spec = _cron(timetable, trigger.cron)
    elif trigger.every:
        interval = ScheduleIntervalSpec(trigger.every, (first - _EPOCH) % trigger.every)
        spec = ScheduleSpec(intervals=[interval], start_at=first)
    else:
        steady = offset_at(first - _DAY, trigger.zone) == offset_at(first + _DAY, trigger.zone)
        spec = ScheduleSpec(
            calendars=[_dated(first.astimezone(trigger.zone) if steady else first)],
            time_zone_name=trigger.zone_name if steady else "UTC",
        )
    return replace(spec, jitter=trigger.jitter or None)


def _cron(timetable: Timetable, cron: str) -> ScheduleSpec:
    pattern, zone_name = CronPattern.of(cron), timetable.trigger.zone_name
    comment = f"{cron} in {zone_name}"[:_LONGEST_COMMENT]
    if pattern.hourly:
        minutes = _ranges(pattern.minutes_in_utc(timetable.offsets))
        hourly = ScheduleCalendarSpec(minute=minutes, hour=_ranges(range(24)), comment=comment)
        return ScheduleSpec(calendars=[hourly], time_zone_name="UTC")
    calendars = [
        ScheduleCalendarSpec(
            minute=_ranges(pattern.minutes),
            hour=_ranges(pattern.hours),
            day_of_month=_ranges(days.dates),
            month=_ranges(days.months),
            day_of_week=_ranges(days.weekdays),
            comment=comment,
        )
        for days in pattern.days
    ]
    intervals: list[ScheduleIntervalSpec] = []
    for change in timetable.clock_changes():
        for entry in _entries_at(change, timetable, pattern):
            if isinstance(entry, ScheduleCalendarSpec):
                calendars.append(entry)
            else:
                intervals.append(entry)
    return ScheduleSpec(calendars=calendars, intervals=intervals, time_zone_name=zone_name)


def _entries_at(
    change: datetime, timetable: Timetable, pattern: CronPattern
) -> Iterator[ScheduleCalendarSpec | ScheduleIntervalSpec]:
    """An entry for each slot that the server might miss at this clock change."""
    zone = timetable.trigger.zone
    shift = offset_at(change, zone) - offset_at(change - _SECOND, zone)
    wall = change.astimezone(zone)

    def slots(start: datetime, end: datetime) -> Iterator[datetime]:
        return takewhile(end.__gt__, timetable.after(start - _SECOND))

    if abs(shift) != _HOUR or wall.minute:
        # The server takes every change for one hour, on the hour, and needs a while to recover.
        reach = abs(shift) + _HOUR
        yield from map(_instant, slots(change - reach, change + reach))
    elif shift < timedelta():
        yield from map(_instant, slots(change - _HOUR, change + _HOUR))
    else:
        wrong_weekday = wall.hour == 1 and any(len(days.weekdays) < 7 for days in pattern.days)
        for slot in islice(slots(change, change + _DAY), 1):
            if wrong_weekday or not pattern.matches(slot.astimezone(zone)):
                yield _dated(slot.astimezone(zone), "The clocks go forward")


def _instant(moment: datetime) -> ScheduleIntervalSpec:
    """An interval that fires at this moment in any time zone. Its next firing is decades away."""
    return ScheduleIntervalSpec(moment - _EPOCH)


def _dated(wall: datetime, comment: str | None = None) -> ScheduleCalendarSpec:
    return ScheduleCalendarSpec(
        second=[ScheduleRange(wall.second)],
        minute=[ScheduleRange(wall.minute)],
        hour=[ScheduleRange(wall.hour)],
        day_of_month=[ScheduleRange(wall.day)],
        month=[ScheduleRange(wall.month)],
        year=[ScheduleRange(wall.year)],
        comment=comment,
    )


def _ranges(values: Iterable[int]) -> list[ScheduleRange]:
    """Expresses the values as one range with a step if possible, or else as consecutive ranges."""
    ordered = sorted(values)
    steps = {later - earlier for earlier, later in pairwise(ordered)}
    if len(steps) == 1 and len(ordered) > 2:
        return [ScheduleRange(ordered[0], ordered[-1], steps.pop())]
    starts = [value for value in ordered if value - 1 not in ordered]
    ends = [value for value in ordered if value + 1 not in ordered]
    return [ScheduleRange(start, end) for start, end in zip(starts, ends, strict=True)]
