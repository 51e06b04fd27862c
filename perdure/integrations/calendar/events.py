"""Works out the events of some days. As a program, it reads a job as JSON and prints them."""

import hashlib
import json
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import icalendar
import recurring_ical_events
import x_wr_timezone
from tzlocal import get_localzone

MOST_EVENTS = 500
LONGEST_DESCRIPTION = 1000

_LONGEST_LINE = 300
_MOST_ATTENDEES = 20
_DAY = timedelta(days=1)


def events_of(texts: list[str], zone: tzinfo, first: date, days: int) -> dict[str, Any]:
    """The `events` in order, and `notes` on what is missing. Raises ValueError on a broken text."""
    start, end = (datetime.combine(first + n * _DAY, time(), zone) for n in (0, days))
    found: dict[str, dict[str, Any]] = {}
    broken = 0
    for series in _series(texts):
        try:
            for event in _occurrences(series, start - _DAY, end + _DAY):
                item = _item(event, zone)
                begins, ends = _span(item, zone)
                if begins < end and (ends > start or begins >= start):
                    found[item["id"]] = item
        except Exception:  # The libraries raise many kinds, and one event must not hide the rest.
            broken += 1
    events = sorted(
        found.values(), key=lambda item: (_span(item, zone)[0], item["title"], item["id"])
    )
    notes = [f"[Entries of the calendar that cannot be read: {broken:,}.]"] if broken else []
    if len(events) > MOST_EVENTS:
        notes.append(f"[Only the first {MOST_EVENTS} of {len(events):,} events are shown.]")
    return {"events": events[:MOST_EVENTS], "notes": notes}


def _series(texts: list[str]) -> Iterator[list[Any]]:
    """Each event, together with the changes to its single occurrences."""
    for text in texts:
        # As bytes, since the library takes a text of one line for a file's name.
        data = text.lstrip("\ufeff \r\n").encode(errors="replace")
        if not (calendars := icalendar.Calendar.from_ical(data, multiple=True)):
            raise ValueError("The calendar is cut off.")
        for calendar in calendars:
            by_id = defaultdict(list)
            for event in _in_its_zone(calendar).walk("VEVENT"):
                by_id[str(event.get("UID") or id(event))].append(event)
            yield from by_id.values()


def _in_its_zone(calendar: Any) -> Any:
    """Google names the calendar's zone in a line of its own, and recurrences follow that."""
    try:
        return x_wr_timezone.to_standard(calendar)
    except (LookupError, ValueError, OSError):  # It is not a zone's name.
        return calendar


def _occurrences(series: list[Any], start: datetime, end: datetime) -> Iterator[Any]:
    calendar = icalendar.Calendar()
    for event in series:
        if re.search("SECONDLY|MINUTELY", str(event.get("RRULE")), re.I):
            raise ValueError("It repeats too often.")
        calendar.add_component(event)
    whole = [event for event in series if "RECURRENCE-ID" not in event]
    if not (whole and all(map(_is_cancelled, whole))):
        found = recurring_ical_events.of(calendar).between(start, end)
        yield from (event for event in found if not _is_cancelled(event))


def _is_cancelled(event: Any) -> bool:
    return _line(event.get("STATUS")).upper() == "CANCELLED"


def _item(event: Any, zone: tzinfo) -> dict[str, Any]:
    start, end = event["DTSTART"].dt, event["DTEND"].dt
    # Outlook may write a whole day as midnight to midnight in the organizer's zone.
    is_marked = _line(event.get("X-MICROSOFT-CDO-ALLDAYEVENT")).upper() == "TRUE"
    all_day = not isinstance(start, datetime) or (is_marked and start.time() == time())
    if all_day:
        start, end = (date(each.year, each.month, each.day) for each in (start, end))
        end = max(start, end - _DAY)
    else:
        start, end = (t.replace(tzinfo=t.tzinfo or zone).astimezone(zone) for t in (start, end))
    title, description = _line(event.get("SUMMARY")), str(_first(event.get("DESCRIPTION"))).strip()
    if len(description) > LONGEST_DESCRIPTION:
        description = f"{description[:LONGEST_DESCRIPTION]}… [cut]"
    # An occurrence that is moved keeps its id.
    occurrence = event["RECURRENCE-ID"].dt if "RECURRENCE-ID" in event else start
    when = occurrence.timestamp() if getattr(occurrence, "tzinfo", None) else occurrence
    attendees = event.get("ATTENDEE", [])
    attendees = attendees if isinstance(attendees, list) else [attendees]
    return {
        "id": hashlib.sha256(ascii(f"{event.get('UID', title)} {when}").encode()).hexdigest()[:16],
        "title": title,
        "start": start.isoformat(),
        "end": end.isoformat(),
        "all_day": all_day,
        "tentative": _line(event.get("STATUS")).upper() == "TENTATIVE",
        "location": _line(event.get("LOCATION")),
        "organizer": _person(_first(event.get("ORGANIZER"))),
        "attendees": list(map(_person, attendees[:_MOST_ATTENDEES])),
        "link": _line(event.get("URL") or event.get("X-GOOGLE-CONFERENCE")),
        "description": description.replace("\0", ""),
    }


def _span(item: dict[str, Any], zone: tzinfo) -> tuple[datetime, datetime]:
    start, end = (datetime.fromisoformat(item[key]) for key in ("start", "end"))
    if item["all_day"]:
        return start.replace(tzinfo=zone), end.replace(tzinfo=zone) + _DAY
    return start, end


def _person(address: Any) -> str:
    name = getattr(address, "params", {}).get("CN")
    return _line(name or address).removeprefix("mailto:").removeprefix("MAILTO:")


def _first(value: Any) -> Any:
    """Some programs write a line twice."""
    return (value[0] if isinstance(value, list) else value) or ""


def _line(value: Any) -> str:
    return " ".join(str(_first(value)).replace("\0", "").split())[:_LONGEST_LINE]


def main() -> None:
    job = json.load(sys.stdin)
    signal.alarm(job["seconds"])  # It must end even if its worker is killed.
    try:
        zone: tzinfo = ZoneInfo(job["zone"])
    except (LookupError, ValueError):  # This machine's zone has no name.
        zone = get_localzone()
    json.dump(
        events_of(job["texts"], zone, date.fromisoformat(job["first"]), job["days"]), sys.stdout
    )


if __name__ == "__main__":
    main()
