"""A job's schedule, repeats and state, as a trigger."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from perdure.contracts.triggers import Trigger, check_cron
from perdure.core.clock import now
from perdure.core.durations import format_duration
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue
from perdure.extras.hermes_import.profile_import import ProfileImport
from perdure.extras.hermes_import.source import mapping, word

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_WEEKDAYS = "sun mon tue wed thu fri sat"
_SPANS = ((0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, _MONTHS), (0, 6, _WEEKDAYS))
"""Each cron field's first and last value, and the names of its values."""


@dataclass
class Timing:
    trigger: dict[str, str] = field(default_factory=dict)
    runs_left: int | None = None
    off: str | None = None
    """Why it is disabled."""
    gaps: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        start = next((f"{key} {value}" for key, value in self.trigger.items()), "by hand")
        return start + (f", {self.runs_left} more" if self.runs_left else "")


def zone_of(migration: ProfileImport) -> ZoneInfo | None:
    """The profile's time zone. None means this machine's, as it does for Hermes."""
    name = migration.variables.get("HERMES_TIMEZONE") or word(migration.config.get("timezone"))
    try:
        return ZoneInfo(name) if name else None
    except (LookupError, ValueError, OSError):
        migration.gap(
            "config.yaml: timezone", f"`{name}` is no zone, so jobs go by this machine's."
        )
        return None


def timing_of(job: JsonObject, zone: ZoneInfo | None) -> Timing:
    timing = Timing()
    try:
        _start(timing, mapping(job.get("schedule")), zone)
        timing.trigger |= {"timezone": zone.key} if zone else {}
        Trigger.model_validate(timing.trigger)
    except (BadValue, ValueError, TypeError, OverflowError) as error:
        cause = error.cause if isinstance(error, BadValue) else "Its schedule cannot be read."
        timing = Timing(off="It needs a `trigger`.")
        timing.gaps.append(f"{cause} It is disabled, and has no `trigger`.")
    repeat = mapping(job.get("repeat"))
    if (times := _count(repeat, "times")) > 0:
        if (left := times - _count(repeat, "completed")) <= 0:
            timing.off = "It has had all its runs."
        elif "at" not in timing.trigger:
            timing.runs_left = left
    if job.get("state") == "completed":
        timing.off = "It was completed in Hermes."
    elif job.get("state") == "paused" or job.get("enabled", True) in (False, None, "false"):
        timing.off = f"It was paused in Hermes. {word(job.get('paused_reason'))}".strip()
    return timing


def _count(repeat: JsonObject, key: str) -> int:
    try:
        return int(repeat.get(key) or 0)
    except (ValueError, TypeError, OverflowError):
        raise UsageError(f"Its `repeat.{key}` is not a whole number.") from None


def _start(timing: Timing, schedule: JsonObject, zone: ZoneInfo | None) -> None:
    match schedule.get("kind"):
        case "cron":
            fields = word(schedule.get("expr")).replace("?", "*").split()
            if len(fields) == 6:
                timing.gaps.append(
                    f"The sixth cron field, `{fields.pop()}`, is seconds. Perdure has five, so it "
                    "starts once, at the top of the minute."
                )
            timing.trigger["cron"] = check_cron(" ".join(_respelt(fields)))
        case "interval":
            if (minutes := float(word(schedule.get("minutes")))) <= 0:
                raise BadValue("Its interval is not positive.")
            timing.trigger["every"] = format_duration(timedelta(seconds=round(minutes * 60)))
        case "once":
            stated = datetime.fromisoformat(word(schedule.get("run_at")))
            moment = stated.replace(tzinfo=stated.tzinfo or zone, microsecond=0).astimezone(zone)
            timing.trigger["at"] = _written(moment, has_zone=zone is not None)
            if moment <= now():
                timing.off = "Its time has passed."
                timing.gaps.append("Its one time has passed, so it is disabled.")
        case kind:
            raise BadValue(f"Perdure knows no schedule of the kind `{word(kind)}`.")


def _respelt(fields: list[str]) -> list[str]:
    """The same times, where Hermes's cron library reads a line in another way than Perdure's."""
    if len(fields) != len(_SPANS):
        return fields
    fields = [
        ",".join(_unwrapped(part, *span) for part in stated.split(","))
        for stated, span in zip(fields, _SPANS, strict=True)
    ]
    # In Hermes either day field may match. In Perdure both must, if one starts with a star.
    if not {fields[2], fields[4]} & {"*", "*/1"}:
        fields[2], fields[4] = fields[2].replace("*/", "1-31/"), fields[4].replace("*/", "0-6/")
    return fields


def _unwrapped(part: str, first: int, last: int, names: str) -> str:
    """Splits a range that wraps around, such as the hours `22-2`, into two."""
    numbers = {name: str(number) for number, name in enumerate(names.split(), first)}
    ends = "-".join(numbers.get(end, end) for end in part.lower().split("-"))
    if not (found := re.fullmatch(r"([0-9]{1,2})-([0-9]{1,2})", ends)):
        return part
    start, end = int(found[1]), int(found[2])
    if not first <= end < start <= last:
        return part
    halves = (start, last), (first, end)
    return ",".join(f"{low}-{high}" if low < high else str(low) for low, high in halves)


def _written(moment: datetime, *, has_zone: bool) -> str:
    """The time as text, with an offset only if the zone is ambiguous, as in a repeated hour."""
    is_plain = has_zone and moment.replace(fold=1 - moment.fold).utcoffset() == moment.utcoffset()
    shown = moment.replace(tzinfo=None) if is_plain else moment
    return shown.isoformat(" ", "seconds" if moment.second else "minutes")
