"""Parses the entries of an RSS, Atom or JSON feed. Call it in a thread, since parsing blocks."""

import io
import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape
from typing import Any
from xml.sax import SAXException

from perdure.core import charsets
from perdure.core.dates import parse_moment
from perdure.network import http, pages
from perdure.sources import html, month_names
from perdure.sources.base import OVER_THE_LIMIT, SourceError

_CHARACTER = re.compile(rb"&#(?:x([0-9a-f]{1,12})|([0-9]{1,12}));", re.I)


@dataclass(frozen=True)
class FeedEntry:
    id: str
    """Empty if the feed gives none."""
    title: str
    """The title as HTML. `summary` is HTML too."""
    link: str
    """The link as the feed wrote it, which may be relative."""
    summary: str
    published: datetime | None
    updated: datetime | None

    @property
    def date(self) -> datetime | None:
        return self.published or self.updated


def parse(response: http.Response, default_encoding: str | None = None) -> list[FeedEntry]:
    """Returns the entries in the feed's own order. Raises SourceError."""
    if response.truncated:
        raise SourceError(f"The feed is {OVER_THE_LIMIT}.")
    try:
        text = charsets.decode_labelled(response.body, response.label, default_encoding)
    except charsets.UnknownEncoding as why:
        raise SourceError(f"The feed {why}. {why.fix}.") from None
    except charsets.NotText:
        raise SourceError(_not_a_feed(response)) from None
    entries = _from_json(text) if text.lstrip().startswith("{") else _from_xml(text, response)
    if entries is None:
        raise SourceError(_not_a_feed(response))
    return [entry for entry in entries if entry.title or entry.link or entry.summary]


def _from_xml(text: str, response: http.Response) -> list[FeedEntry] | None:
    import feedparser

    try:
        # feedparser needs a stream. It takes anything else for a URL or a file name, and opens it.
        feed = feedparser.parse(
            io.BytesIO(_CHARACTER.sub(_if_real, text.encode(errors="replace"))),
            response_headers={"content-type": "application/xml; charset=utf-8"},
            sanitize_html=False,
            resolve_relative_uris=False,
        )
    except (ValueError, OverflowError, LookupError, AssertionError):
        raise SourceError("The feed's XML is too broken to read.") from None
    is_broken = isinstance(feed.get("bozo_exception"), SAXException)
    if is_broken and feed.get("version") and not feed.entries:
        raise SourceError("The feed's XML is broken before its first entry.", passing=True)
    if not feed.get("version") and (not feed.entries or pages.is_html(response)):
        return None
    return [_xml_entry(entry) for entry in feed.entries]


def _if_real(reference: re.Match[bytes]) -> bytes:
    """Replaces a reference to an invalid character, such as the lone surrogate `&#55357;`.

    feedparser would otherwise give up on the whole feed.
    """
    code = int(reference[1], 16) if reference[1] else int(reference[2])
    return b"&#xFFFD;" if 0xD800 <= code <= 0xDFFF or code > sys.maxunicode else reference[0]


def _xml_entry(entry: Any) -> FeedEntry:
    stated = dict(entry)  # feedparser's own mapping warns and guesses when asked for `updated`.
    enclosures = (enclosure.get("href", "") for enclosure in entry.get("enclosures", ()))
    summaries = [entry.get("summary_detail"), *entry.get("content", ())]
    return FeedEntry(
        id=entry.get("id", ""),
        title=_markup(entry.get("title_detail")),
        link=entry.get("link") or next(enclosures, ""),
        summary=next(filter(None, map(_markup, summaries)), ""),
        published=_date(stated.get("published", "")) or _xml_date(stated.get("published_parsed")),
        updated=_date(stated.get("updated", "")) or _xml_date(stated.get("updated_parsed")),
    )


def _markup(detail: Any) -> str:
    value: str = detail.get("value", "") if detail else ""
    return value if not value or "html" in detail.get("type", "") else _as_markup(value)


def _as_markup(text: str) -> str:
    return escape(text).replace("\n", "<br>")


def _xml_date(parsed: Any) -> datetime | None:
    with suppress(TypeError, ValueError, OverflowError):
        year, month, day, hour, minute, second = parsed[:6]
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    return None


def _from_json(text: str) -> list[FeedEntry] | None:
    with suppress(ValueError, RecursionError):
        match json.loads(text, strict=False):
            case {"version": str(version), "items": list(items)} if "jsonfeed.org" in version:
                return [_json_entry(item) for item in items if isinstance(item, dict)]
    return None


def _json_entry(item: dict[str, Any]) -> FeedEntry:
    def text(name: str) -> str:
        return str(value) if isinstance(value := item.get(name), str | int) else ""

    return FeedEntry(
        id=text("id"),
        title=_as_markup(text("title")),
        link=text("url") or text("external_url"),
        summary=_as_markup(text("summary") or text("content_text")) or text("content_html"),
        published=_date(text("date_published")),
        updated=_date(text("date_modified")),
    )


def _date(text: str) -> datetime | None:
    for rewrite in (str, month_names.with_numbers):
        with suppress(ValueError, OverflowError):
            date = parse_moment(rewrite(text))
            return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
    return None


def _not_a_feed(response: http.Response) -> str:
    if not pages.is_html(response):
        return "The answer is not an RSS, Atom or JSON feed. To read it as it is, use `url`."
    if link := html.feed_link(response.text, response.url):
        return f"This is a web page, not a feed. It names its feed: use `feed: {link[:500]}`."
    return "This is a web page, and it names no feed. To watch the page itself, use `url`."
