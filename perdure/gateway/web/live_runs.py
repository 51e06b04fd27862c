"""What the pages of a run that update themselves share. `static/live.js` polls them."""

import time

from fastapi import Request

from perdure.client.runs.timeline import Timeline
from perdure.core.errors import NotFound
from perdure.gateway.web import paging
from perdure.gateway.web.access import Visitor

_SECONDS_FRESH = 10
"""A page is renewed this often even if its run is quiet, since it shows times."""


async def stamp(visitor: Visitor, run: str) -> str | None:
    """An entity tag for the page. None if the visitor did not start the run."""
    try:
        state = await visitor.client.timelines.stamp(run)
    except NotFound:
        return None
    return f'"{state}-{int(time.time() / _SECONDS_FRESH)}"'


def is_unchanged(request: Request, stamp: str | None) -> bool:
    return stamp is not None and request.headers.get("if-none-match") == stamp


async def timeline(
    request: Request, visitor: Visitor, run: str, agent: str | None = None
) -> Timeline:
    start = step_number(request.query_params.get("from", ""))
    return await visitor.client.timelines.read(run, agent=agent, start=start, limit=paging.SIZE)


def step_number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= 9 else None
