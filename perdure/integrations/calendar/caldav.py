"""Finds the calendars at a CalDAV address, and asks each for the events of some days (RFC 4791)."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urljoin, urlsplit

from lxml import etree

from perdure.network import http
from perdure.sources.base import LARGEST, OVER_THE_LIMIT, SourceError
from perdure.sources.http_request import SourceRequest

MOST_CALENDARS = 30

_NAMES = {"d": "DAV:", "c": "urn:ietf:params:xml:ns:caldav"}
_DECLARED = " ".join(f'xmlns:{prefix}="{name}"' for prefix, name in _NAMES.items())
_FIND = f"""<d:propfind {_DECLARED}><d:prop>
<d:resourcetype/><d:current-user-principal/><c:calendar-home-set/>
</d:prop></d:propfind>"""
_QUERY = f"""<c:calendar-query {_DECLARED}><d:prop><c:calendar-data/></d:prop>
<c:filter><c:comp-filter name="VCALENDAR"><c:comp-filter name="VEVENT">
<c:time-range start="{{:%Y%m%dT%H%M%SZ}}" end="{{:%Y%m%dT%H%M%SZ}}"/>
</c:comp-filter></c:comp-filter></c:filter></c:calendar-query>"""
_CALENDARS = "d:response[.//d:resourcetype/c:calendar]/d:href/text()"
_LEADS = (".//c:calendar-home-set/d:href/text()", ".//d:current-user-principal/d:href/text()")


async def calendars(request: SourceRequest, start: datetime, end: datetime) -> list[str] | None:
    """An iCalendar text for each event. None if the server does not speak CalDAV."""
    if (found := await _find(request)) is None:
        return None
    # The server may put all-day events in another time zone.
    margin = timedelta(days=1)
    query = _QUERY.format((start - margin).astimezone(UTC), (end + margin).astimezone(UTC))
    texts: list[str] = []
    for calendar in found:
        require_success(response := await _send(calendar, "REPORT", query))
        texts += map(str, _parsed(response).xpath(".//c:calendar-data/text()", namespaces=_NAMES))
        if sum(map(len, texts)) > LARGEST:
            raise SourceError(f"The events are {OVER_THE_LIMIT}. Read fewer `days`.")
    return texts


def require_success(response: http.Response) -> None:
    if response.ok:
        return
    cause = f"The server answered with {response.status}."
    if response.status == 401:
        cause += " Check the login, which goes in the address: `https://USER:{secret.NAME}@HOST/`."
    raise SourceError(cause, passing=response.status >= 500 or response.status in (408, 429))


async def _find(request: SourceRequest) -> list[SourceRequest] | None:
    """Goes from the server to the person, and from there to their calendars."""
    for step in range(3):
        response = await _send(request, "PROPFIND", _FIND)
        if step == 0 and response.status not in (207, 401):
            return None
        require_success(response)
        answer = _parsed(response)
        if len(found := answer.xpath(_CALENDARS, namespaces=_NAMES)) > MOST_CALENDARS:
            cause = f"There are more than {MOST_CALENDARS} calendars at this address."
            raise SourceError(f"{cause} Give the address of one.")
        if found:
            return [_at(request, response, href) for href in found]
        if not (
            leads := [href for path in _LEADS for href in answer.xpath(path, namespaces=_NAMES)]
        ):
            break
        request = _at(request, response, leads[0])
    raise SourceError("The CalDAV server has no calendar at this address, or for this login.")


def _at(request: SourceRequest, response: http.Response, href: str) -> SourceRequest:
    """The request for another path. The login never goes to a server that the contract omits."""
    own = urlsplit(request.url)
    try:
        other = urlsplit(urljoin(response.url, href.strip()))
        is_same = other.hostname == own.hostname and _port(other) == _port(own)
    except ValueError:
        raise SourceError(
            "The CalDAV server's answer holds an address that is not valid."
        ) from None
    if not is_same:
        where = f"{other.scheme}://{http.describe(other.geturl())}"
        raise SourceError(f"The calendars are on another server. If you trust it, use {where}")
    return replace(request, url=own._replace(path=other.path).geturl())


def _port(url: Any) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


async def _send(request: SourceRequest, method: str, body: str) -> http.Response:
    headers = {"Depth": "1", "Content-Type": "application/xml; charset=utf-8"}
    return await request.send(headers, method, body.encode())


def _parsed(response: http.Response) -> Any:
    if response.truncated:
        raise SourceError(f"The CalDAV server's answer is {OVER_THE_LIMIT}. Read fewer `days`.")
    try:
        return etree.fromstring(response.body, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError:
        raise SourceError("The CalDAV server's answer is not XML.") from None
