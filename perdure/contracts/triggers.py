"""When a contract starts, and the times that this works out to."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from fnmatch import fnmatchcase
from itertools import count as count_from
from itertools import islice
from typing import Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from perdure.contracts.values import ContractName, Moment, VariableName
from perdure.core.dates import zone_named
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.fields import Count, Duration, DurationOrZero, Many, Section
from perdure.core.ids import OWNER, derived_id
from perdure.core.problems import BadValue, listed, shown

Start = Literal["cron", "every", "at", "webhook", "after"]
_STARTS: tuple[Start, ...] = get_args(Start)

SHORTEST_INTERVAL = timedelta(seconds=5)
_LAST_YEAR = 2099
_DAY = timedelta(days=1)
_LONGEST_CLOCK_CHANGE = timedelta(hours=3)

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIVE_FIELDS = 'Write minute, hour, day, month and weekday, as in "0 9 * * 1-5".'
_RANGES = {
    "minute": "Minutes are 0 to 59.",
    "hour": "Hours are 0 to 23.",
    "day-of-month": "Days are 1 to 31, or `L` for the last, and the month must have that day.",
    "month": "Months are 1 to 12, or `JAN` to `DEC`.",
    "day-of-week": "Weekdays are 0 to 7 from Sunday, or `SUN` to `SAT`.",
}


class Webhook(Section):
    """Start on a signed request. `true` is short for a webhook with no filter."""

    secret: VariableName | None = None
    """The variable that holds the signing secret. Unless one is named, `apply` makes one."""
    event: Many[str] = ()
    """Globs for GitHub's event name, or for the `type` of a Standard Webhooks payload."""
    when: dict[str, Many[str]] = Field(default_factory=dict)
    """For each dotted path into the payload, globs of which one must match."""

    @model_validator(mode="before")
    @classmethod
    def _plain_yes(cls, value: Any) -> Any:
        return {} if str(value).lower() in ("true", "yes", "on") else value

    def secret_name(self, principal: str, contract: str) -> str:
        whose = "" if principal == OWNER else f"_{derived_id(principal)[:8]}"
        return self.secret or f"WEBHOOK_{contract}{whose}_SECRET".upper().replace("-", "_")

    def mismatch(self, event: str | None, payload: object) -> str | None:
        """Why this delivery is not wanted, if it is not."""
        if self.event and not _matches([event] if event else [], self.event):
            return "`event` does not match."
        for path, globs in self.when.items():
            if not _matches(list(_found_at(payload, path.split("."))), globs):
                return f"`{path}` does not match."
        return None


def _matches(values: Sequence[str], globs: Sequence[str]) -> bool:
    return any(fnmatchcase(value, glob) for value in values for glob in globs)


def _found_at(value: object, path: Sequence[str]) -> Iterator[str]:
    """Yields the values at a path in a payload. A list on the way is searched item by item."""
    pending = [(value, 0)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, list):
            pending += ((item, depth) for item in value)
        elif isinstance(value, dict):
            if depth < len(path) and path[depth] in value:
                pending.append((value[path[depth]], depth + 1))
        elif depth == len(path):
            yield value if isinstance(value, str) else json.dumps(value)


class Trigger(Section):
    """When the contract starts. With none of the first five keys, only by hand."""

    cron: str | None = None
    """Five cron fields, or a macro such as `@daily`.

    With both a day of the month and a weekday, either counts. Clock changes are worked out for ten
    years from `apply`.
    """
    every: Duration | None = None
    """A fixed interval of at least 5s."""
    at: Moment | None = None
    """One date and time."""
    webhook: Webhook | None = None
    """A signed request to the contract's address."""
    after: ContractName | None = None
    """Start after a run of this other contract."""
    timezone: str | None = None
    """An IANA zone, such as `Europe/Berlin`. Unless stated, the setting's or the machine's."""
    catch_up: DurationOrZero = timedelta(hours=1)
    """How late a missed slot may still start."""
    overlap: Literal["skip", "queue"] = "skip"
    """What happens to a slot while the run before it is still open. Webhooks queue by default."""
    jitter: DurationOrZero = timedelta()
    """The longest random delay of a start."""
    when: Literal["always", "changed"] = "always"
    """With `changed`, a run is skipped unless a source has changed."""
    proof: Count = 1
    """How many manual runs must succeed before it is scheduled."""

    @property
    def kind(self) -> Start | Literal["manual"]:
        return next((start for start in _STARTS if getattr(self, start)), "manual")

    @property
    def is_timed(self) -> bool:
        return self.kind in ("cron", "every", "at")

    @property
    def zone(self) -> tzinfo:
        """The stated time zone, or else this machine's."""
        if self.timezone:
            return ZoneInfo(self.timezone)
        from tzlocal import get_localzone

        try:
            return get_localzone()
        except (LookupError, ValueError, OSError):
            raise _nameless_zone() from None

    @property
    def zone_name(self) -> str:
        """The zone's IANA name, by which another program or machine can find it."""
        try:
            return ZoneInfo(str(self.zone)).key
        except (LookupError, ValueError, OSError):  # /etc/localtime is a copy, not a link
            raise _nameless_zone() from None

    def localize(self, moment: datetime) -> datetime:
        """The moment in this trigger's zone. One without an offset is taken to be in it."""
        zone = self.zone
        aware = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        return aware.astimezone(UTC).astimezone(zone)

    @model_validator(mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        if value in ("manual", "webhook"):
            value = {"webhook": value == "webhook"}
        if isinstance(value, dict) and value.get("webhook") is not None:
            if str(value["webhook"]).lower() in ("false", "no", "off"):
                return {key: stated for key, stated in value.items() if key != "webhook"}
            return {"overlap": "queue", **value}
        if isinstance(value, str):
            fix = 'Write `{cron: "0 9 * * *"}`, `{every: 1h}` or `manual`.'
            raise BadValue(f"{shown(value)} does not say which kind of trigger it is.", fix)
        return value

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        given = [start for start in _STARTS if getattr(self, start)]
        if len(given) > 1:
            cause = f"A trigger takes only one of {listed(given, 'and')}."
            raise BadValue(cause, "Keep one, or write a contract for each.", key=given[1])
        named = [start for start in _STARTS if start in self.model_fields_set]
        if len(named) == 1 and getattr(self, named[0]) is None:
            raise BadValue(f"`{named[0]}` is empty.", "Give it a value.", key=named[0])
        return self

    @field_validator("cron")
    @classmethod
    def _fires(cls, cron: str | None) -> str | None:
        return None if cron is None else check_cron(cron)

    @field_validator("every")
    @classmethod
    def _not_too_often(cls, every: timedelta | None) -> timedelta | None:
        if every is not None and every < SHORTEST_INTERVAL:
            raise BadValue("`every` is too short.", "Use `5s` or longer.")
        if every is not None and every.microseconds:
            raise BadValue("`every` has a fraction of a second.", "Use whole seconds.")
        return every

    @field_validator("at")
    @classmethod
    def _within_reach(cls, at: datetime | None) -> datetime | None:
        if at is not None and at.year > _LAST_YEAR:
            raise BadValue(f"`at` is in the year {at.year}.", f"Use {_LAST_YEAR} or earlier.")
        return at and at.replace(microsecond=0)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        return None if name is None else zone_named(name)


def _nameless_zone() -> UsageError:
    return UsageError(
        "This machine's time zone has no IANA name.",
        "Name one: `perdure config set timezone Europe/Berlin`, or `timezone` under `trigger`.",
    )


def check_cron(cron: str) -> str:
    """The expression as five fields, with a macro expanded. Raises BadValue."""
    fields = _MACROS.get(cron.strip().lower(), cron).split()
    if len(fields) == 6:
        cause = f"{shown(cron)} has six fields, and the extra one could be seconds or a year."
        raise BadValue(cause, f"{_FIVE_FIELDS} For seconds, use `every`.")
    if len(fields) != 5:
        fix = did_you_mean(cron, _MACROS) or _FIVE_FIELDS
        raise BadValue(f"{shown(cron)} is not a cron expression.", fix)
    expression = " ".join(fields)
    try:
        next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, ValueError, TypeError) as error:
        field = str(error).removeprefix("Bad ")
        cause = f"The {field if field in _RANGES else 'form'} of {shown(cron)} is not possible."
        raise BadValue(cause, _RANGES.get(field, _FIVE_FIELDS)) from None
    except StopIteration:
        raise BadValue(f"{shown(cron)} never comes.", "Check its day and month.") from None
    return expression


def next_starts(
    trigger: Trigger, after: datetime, count: int, *, anchor: datetime | None = None
) -> list[datetime]:
    """Up to `count` start times later than `after`, in the trigger's zone and before jitter.

    `every` counts from `anchor`, the moment when it was applied, which is `after` unless given.
    """
    starts = starts_after(trigger, after, anchor or after)
    return [start.astimezone(trigger.zone) for start in islice(starts, count)]


def starts_after(trigger: Trigger, after: datetime, anchor: datetime) -> Iterator[datetime]:
    """Every start time later than `after`, in UTC and before jitter."""
    if trigger.kind not in ("cron", "every", "at"):
        return
    # Times in one zone compare and add by the wall clock, which goes wrong at a clock change.
    after = trigger.localize(after).astimezone(UTC)
    candidates: Iterator[datetime]
    if trigger.cron:
        candidates = _cron_starts(trigger.cron, trigger.zone, after)
    elif trigger.every:
        origin = trigger.localize(anchor).astimezone(UTC)
        passed = max(0, (after - origin) // trigger.every)
        candidates = (origin + trigger.every * n for n in count_from(passed + 1))
    else:
        candidates = iter([trigger.localize(trigger.at).astimezone(UTC)] if trigger.at else [])
    for start in candidates:
        if start > after:
            yield (after := start)


def cron_times(cron: str) -> list[time]:
    """The times of day at which the line runs, in order."""
    fields = CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC))
    return [
        time(hour, minute) for hour in sorted(fields.hours) for minute in sorted(fields.minutes)
    ]


def follows_the_clock(cron: str) -> bool:
    """Crontab's rule: a line whose minute or hour starts with `*` runs whenever the clock shows it.

    Any other line runs once in an hour that is repeated, and makes up for one that is skipped.
    """
    return any(field.startswith("*") for field in cron.split()[:2])


def _cron_starts(cron: str, zone: tzinfo, near: datetime) -> Iterator[datetime]:
    # Given the zone, cronsim loses slots after a change of half an hour and invents one at a
    # midnight that is skipped, and only when asked from some moments. So it picks just the days.
    times, follows = cron_times(cron), follows_the_clock(cron)
    earliest = near.astimezone(zone).replace(tzinfo=None) - _LONGEST_CLOCK_CHANGE
    for day in _cron_days(cron, earliest.date()):
        passed = bisect_left(times, earliest.time()) if day == earliest.date() else 0
        walls = (datetime.combine(day, each) for each in times[passed:])
        if follows:
            starts = (start for wall in walls for start in _utc_instants(wall, zone))
            in_order = len(_offsets_on(day, zone)) == 1
            yield from starts if in_order else sorted(starts)
        else:
            yield from (_first_utc_instant(wall, zone) for wall in walls)


def _offsets_on(day: date, zone: tzinfo) -> set[timedelta | None]:
    return {zone.utcoffset(datetime.combine(day, t)) for t in (time.min, time.max.replace(fold=1))}


def _cron_days(cron: str, first: date) -> Iterator[date]:
    """The days on which the line runs, from `first` on."""
    midnights = " ".join(["0", "0", *cron.split()[2:]])
    return (each.date() for each in CronSim(midnights, datetime.combine(first - _DAY, time())))


def _utc_instants(wall: datetime, zone: tzinfo) -> list[datetime]:
    """When the zone's clocks show this time: once, twice or never."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return [] if first > second else sorted({first, second})


def _first_utc_instant(wall: datetime, zone: tzinfo) -> datetime:
    while not (instants := _utc_instants(wall, zone)):
        wall += timedelta(minutes=1)
    return instants[0]
