"""The `calendar` source: the events of some days, from a file or an address."""

import asyncio
import json
import re
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta

from perdure.contracts.sources import CalendarSource, FileSource, UrlSource
from perdure.core.clock import now
from perdure.core.durations import format_duration
from perdure.core.messages import JsonObject
from perdure.integrations.calendar import caldav
from perdure.sources import file, http_request, registered
from perdure.sources.base import (
    OVER_THE_LIMIT,
    SourceContent,
    SourceError,
    SourceHistory,
    digest,
)
from perdure.tools.base import ToolEnvironment

_ADDRESS = re.compile(r"\s*(https?|webcals?)://", re.I)
_WEBCAL = re.compile(r"^\s*webcals?://", re.I)
_START = re.compile(r"\ufeff?\s*BEGIN:VCALENDAR", re.I)


async def read(
    source: CalendarSource, tool_env: ToolEnvironment, run_id: str, history: SourceHistory
) -> SourceContent:
    zone = await asyncio.to_thread(registered.zone_of, tool_env)
    first = now().astimezone(zone).date() + timedelta(days=source.start)
    start, end = (datetime.combine(first + timedelta(n), time(), zone) for n in (0, source.days))
    try:
        async with asyncio.timeout(seconds := source.timeout.total_seconds()):
            texts = await _calendars(source, tool_env, run_id, start, end)
            job = {"texts": texts, "zone": str(zone), "first": str(first), "days": source.days}
            found = await _in_subprocess(job | {"seconds": int(seconds) + 1})
    except TimeoutError:
        cause = f"The calendar was not read in {format_duration(source.timeout)}."
        raise SourceError(f"{cause} If this lasts, raise `timeout`.", passing=True) from None
    text = "\n\n".join([*map(_section, found["events"]), *found["notes"]])
    return SourceContent(text, digest(text), data=found["events"])


async def _calendars(
    source: CalendarSource, tool_env: ToolEnvironment, run_id: str, start: datetime, end: datetime
) -> list[str]:
    # A placeholder at the start may stand for a whole address.
    if _ADDRESS.match(source.calendar) or source.calendar.startswith("{"):
        stated = source.model_dump(include={"headers", "timeout", "public_only"})
        page = UrlSource.model_construct(url=_WEBCAL.sub("https://", source.calendar), **stated)
        request = await http_request.prepare(page, tool_env, run_id)
        if _ADDRESS.match(request.url):
            request = replace(request, url=_WEBCAL.sub("https://", request.url))
            return await _fetch(request, start, end)
    text, _ = await file.read(FileSource(file=source.calendar), tool_env, run_id)
    if not (texts := re.findall(r"(?ims)^\ufeff?(BEGIN:VCALENDAR.*?(?:^END:VCALENDAR|\Z))", text)):
        raise SourceError("The file is not in the iCalendar format. Export one that ends in .ics.")
    return texts


async def _fetch(request: http_request.SourceRequest, start: datetime, end: datetime) -> list[str]:
    response = await request.send()
    # A line may be folded in the middle of a character.
    text = replace(response, body=re.sub(rb"\r?\n[ \t]", b"", response.body)).text
    is_calendar = response.ok and _START.match(text)
    if is_calendar and not response.truncated:
        return [text]
    is_final = response.status in (401, 408, 429) or response.status in (500, 502, 503, 504)
    if not is_final and (texts := await caldav.calendars(request, start, end)) is not None:
        return texts
    if is_calendar:
        raise SourceError(f"The calendar is {OVER_THE_LIMIT}.")
    caldav.require_success(response)
    raise SourceError(
        "This address is neither an iCalendar file nor a CalDAV server. In the calendar's "
        "settings, look for an address that ends in .ics."
    )


async def _in_subprocess(job: JsonObject) -> JsonObject:
    """A stranger's rule of recurrence can take hours to work out, and a thread cannot be stopped.

    The library also keeps each time zone that it has read, for all later calendars.
    """
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", f"{__package__}.events"), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        output, _ = await process.communicate(json.dumps(job).encode())
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise SourceError("The calendar is too broken to read.")
    found: JsonObject = json.loads(output)
    return found


def _section(event: JsonObject) -> str:
    lines = [
        f"## {event['title'] or '(no title)'}",
        f"When: {_when(event)}{' (tentative)' if event['tentative'] else ''}",
        event["location"] and f"Where: {event['location']}",
        event["organizer"] and f"Organizer: {event['organizer']}",
        event["attendees"] and f"With: {', '.join(event['attendees'])}",
        event["link"] and f"Link: {event['link']}",
        *(f"> {line}".rstrip() for line in event["description"].splitlines()),
    ]
    return "\n".join(filter(None, lines))


def _when(event: JsonObject) -> str:
    if event["all_day"]:
        first, last = date.fromisoformat(event["start"]), date.fromisoformat(event["end"])
        return f"{first:%a %F}{f' to {last:%a %F}' if last > first else ''}, all day"
    start, end = datetime.fromisoformat(event["start"]), datetime.fromisoformat(event["end"])
    until = f"{end:%H:%M}" if end.date() == start.date() else f"{end:%a %F %H:%M}"
    return f"{start:%a %F %H:%M} to {until}"
