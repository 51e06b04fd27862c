"""Reports, answers and rulings in one list, newest first."""

from typing import NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from perdure.core.errors import UsageError
from perdure.gateway.web import paging
from perdure.gateway.web.access import PageRoute, SignedIn
from perdure.gateway.web.rendering import page
from perdure.store.paging import Cursor

router = APIRouter(route_class=PageRoute)

_FILTERS = {"": "All", "reports": "Reports", "answers": "Answers"}


class Entry(NamedTuple):
    place: Cursor
    kind: str
    value: object


@router.get("/inbox/history")
async def history(request: Request, visitor: SignedIn, only: str = "", after: str = "") -> Response:
    client, cursor, limit = visitor.client, Cursor.parse(after), paging.SIZE + 1
    if only not in _FILTERS or (after and cursor is None):
        raise UsageError("The history has no such page.", "Go back, and use one of its links.")
    found: list[Entry] = []
    if only != "answers":
        for item in await client.inbox.items(answered=True, limit=limit, after=cursor):
            found.append(Entry(Cursor(item.created_at, item.id), "result", item))
    if only != "reports":
        for ask in await client.approvals.answered(limit=limit, after=cursor):
            found.append(Entry(Cursor(ask.answered_at or ask.expires_at, ask.id), "answer", ask))
        for ruled in await client.inbox.rulings(limit=limit, after=cursor):
            found.append(Entry(Cursor(ruled.effect.created_at, ruled.effect.id), "ruling", ruled))
    found.sort(key=lambda entry: entry.place, reverse=True)
    entries, older = found[: paging.SIZE], None
    if found[paging.SIZE :]:
        older = "?" + urlencode({"only": only, "after": entries[-1].place.text})
    return page(
        request, "history", entries=entries, older=older, after=after, only=only, filters=_FILTERS
    )
