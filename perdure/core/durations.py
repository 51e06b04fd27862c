"""Durations as people write them: `90s`, `10m`, `1h30m`, `2d`."""

import re
from datetime import timedelta

from perdure.core.problems import BadValue, shown
from perdure.core.text import half_width

_LONGEST = timedelta(days=36_500)
_UNITS = {
    name: size
    for names, size in {
        "ms": timedelta(milliseconds=1),
        "s sec secs second seconds": timedelta(seconds=1),
        "m min mins minute minutes": timedelta(minutes=1),
        "h hr hrs hour hours": timedelta(hours=1),
        "d day days": timedelta(days=1),
        "w week weeks": timedelta(weeks=1),
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
_PART = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)\s*")


def parse_duration(value: object) -> timedelta:
    """Parses a duration, or raises BadValue. A bare number is refused, as its unit is unclear."""
    if isinstance(value, timedelta):
        return value
    text = half_width(str(value)).strip()
    if text == "0":
        return timedelta()
    if re.fullmatch(_NUMBER, text):
        raise BadValue(f"{shown(text)} has no unit.", f"Write `{text}s`, `{text}m` or `{text}h`.")
    parts = _PART.findall(text)
    # A capital M means months in some tools and minutes in others.
    known = all(unit.lower() in _UNITS and unit != "M" for _, unit in parts)
    if not parts or not known or _PART.sub("", text):
        raise BadValue(
            f"Expected a duration, not {shown(value)}.",
            "Write it like `90s`, `10m`, `1h30m` or `2d`.",
        )
    seconds = sum(float(number) * _UNITS[unit.lower()].total_seconds() for number, unit in parts)
    if seconds > _LONGEST.total_seconds():
        raise BadValue(f"{shown(text)} is over 100 years.", "Use a shorter duration.")
    return timedelta(milliseconds=round(seconds * 1000))


def format_duration(duration: timedelta) -> str:
    """The short spelling that `parse_duration` reads back, to the millisecond."""
    text = ""
    for unit in ("d", "h", "m", "s", "ms"):
        count, duration = divmod(duration, _UNITS[unit])
        if count:
            text += f"{count}{unit}"
    return text or "0s"
