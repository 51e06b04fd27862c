"""The `feed` source: the entries that no successful run has seen."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from perdure.contracts.sources import FeedSource
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject
from perdure.network import http
from perdure.sources import html
from perdure.sources.base import (
    SourceContent,
    SourceError,
    SourceHistory,
    digest,
    staleness,
)
from perdure.sources.entries import FeedEntry, parse
from perdure.sources.http_request import SourceRequest, prepare
from perdure.tools.base import ToolEnvironment

MOST_SHOWN = 50
MOST_READ = 2000
MOST_SEEN = 2 * MOST_READ
"""This is above `MOST_READ`, so that an entry is never forgotten while it is in the feed."""
LONGEST_SUMMARY = 2000

_UNDATED = datetime.max.replace(tzinfo=UTC)


class _EntryKey(NamedTuple):
    """The hashes by which a later run recognises an entry."""

    name: str
    """A hash of the entry's id, which stays the same when the entry is edited."""
    detail: str
    """A hash of the entry's content, which tells entries apart in a feed that repeats an id."""


async def read(
    source: FeedSource, tool_env: ToolEnvironment, run_id: str, history: SourceHistory
) -> SourceContent:
    request = await prepare(source, tool_env, run_id)
    # The run's id is left out, or a URL with `?fresh={run}` would be a new feed each time.
    address = digest((await prepare(source, tool_env, "run")).url)
    memory = history.memory if history.memory.get("feed") == address else {}
    response = await request.send_if_changed(memory)
    if response is None:
        content = SourceContent("", None, memory, [], only_new=True)
    else:
        seen = [_EntryKey(*key.split(":")) for key in memory.get("seen", ())]
        content = await asyncio.to_thread(_new_entries, request, response, address, seen, tool_env)
    _check_age(content.memory["newest"], source.max_age)
    return content


def _new_entries(
    request: SourceRequest,
    response: http.Response,
    address: str,
    seen: list[_EntryKey],
    tool_env: ToolEnvironment,
) -> SourceContent:
    entries = parse(response, tool_env.settings.config().encoding)
    entries.sort(key=lambda entry: entry.date or _UNDATED, reverse=True)
    present: dict[_EntryKey, FeedEntry] = {}
    for entry in entries[:MOST_READ]:
        present.setdefault(_entry_key(entry), entry)
    new = _unseen(list(present), seen)
    shown, deferred = new[:MOST_SHOWN], set(new[MOST_SHOWN:])

    names = Counter(key.name for key in present)
    items = [_item(key, present[key], response.url, names[key.name] > 1) for key in shown]
    sections = [_section(item, present[key].date) for key, item in zip(shown, items, strict=True)]
    if deferred:
        sections.append(f"[Older new entries left for later runs: {len(deferred):,}.]")
    if shown and len(entries) > MOST_READ:
        sections.append(f"[Only the newest {MOST_READ:,} of {len(entries):,} entries are read.]")

    kept = _to_remember([key for key in present if key not in deferred], seen)
    dates = [date for entry in entries for date in (entry.published, entry.updated) if date]
    memory = {
        "feed": address,
        "seen": [":".join(key) for key in kept],
        "newest": max(dates).isoformat() if dates else None,
        # With validators, a 304 would hide the entries that are left for later runs.
        **({} if deferred else request.validators(response)),
    }
    fingerprint = digest(repr(shown)) if shown else None
    return SourceContent("\n\n".join(sections), fingerprint, memory, items, only_new=True)


def _entry_key(entry: FeedEntry) -> _EntryKey:
    heading = f"{entry.link}\n{entry.title}"
    name = entry.id or heading.strip() or entry.summary
    return _EntryKey(digest(name)[:12], digest(f"{heading}\n{entry.date or entry.summary}")[:8])


def _unseen(present: list[_EntryKey], seen: list[_EntryKey]) -> list[_EntryKey]:
    known = set(seen)
    now, before = Counter(key.name for key in present), Counter(key.name for key in seen)
    edited = {name for name in now if now[name] == before[name] == 1}
    return [key for key in present if key not in known and key.name not in edited]


def _to_remember(present: list[_EntryKey], seen: list[_EntryKey]) -> list[_EntryKey]:
    """Returns the entries to remember. Those that left the feed longest ago are forgotten first."""
    now, before = Counter(key.name for key in present), Counter(key.name for key in seen)
    # If both versions of an edited entry were kept, they would look like a repeated id.
    earlier = [key for key in seen if not now[key.name] == before[key.name] == 1]
    return list(dict.fromkeys([*present, *earlier]))[:MOST_SEEN]


def _item(key: _EntryKey, entry: FeedEntry, feed_url: str, repeats_id: bool) -> JsonObject:
    link = html.absolute(entry.link, feed_url)
    return {
        "id": (entry.id or key.name) + (f"#{key.detail}" if repeats_id else ""),
        "title": html.readable(entry.title, feed_url),
        "link": link,
        "date": entry.date and entry.date.isoformat(),
        "summary": html.readable(entry.summary, link or feed_url),
    }


def _section(item: JsonObject, date: datetime | None) -> str:
    link, summary = item["link"], item["summary"]
    if len(summary) > LONGEST_SUMMARY:
        summary = summary[:LONGEST_SUMMARY] + "… [cut]"
    lines = [
        f"## {one_line(item['title'], 300) or '(no title)'}",
        link and f"Link: {one_line(link, 2000)}",
        date and f"Date: {date:%Y-%m-%d %H:%M} UTC",
        summary,
    ]
    return "\n".join(line for line in lines if line)


def _check_age(newest: str | None, max_age: timedelta | None) -> None:
    if max_age is None:
        return
    if newest is None:
        raise SourceError("No entry has a date, so the feed's age is unknown. Remove `max_age`.")
    if stale := staleness(datetime.fromisoformat(newest), max_age):
        raise SourceError(f"The feed {stale}.")
