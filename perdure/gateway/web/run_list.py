"""The list of runs, and its filters."""

from datetime import timedelta
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from perdure.core.clock import now
from perdure.core.states import RunStatus
from perdure.gateway.web import paging
from perdure.gateway.web.access import PageError, PageRoute, SignedIn
from perdure.gateway.web.rendering import page
from perdure.store.paging import Cursor

router = APIRouter(route_class=PageRoute)

_PERIODS = {"1": "Last hour", "24": "Last 24 hours", "168": "Last 7 days", "720": "Last 30 days"}
_LONGEST_NAME = 200


@router.get("/runs")
async def list_runs(
    request: Request,
    visitor: SignedIn,
    job: str = "",
    status: str = "",
    hours: str = "",
    ticks: str = "",
    after: str = "",
) -> Response:
    cursor = Cursor.parse(after)
    is_name = job.isprintable() and len(job) <= _LONGEST_NAME
    is_offered = status in ("", *RunStatus) and hours in ("", *_PERIODS) and ticks in ("", "all")
    if not (is_name and is_offered and (cursor or not after)):
        cause = "This address has a filter or a page that the list of runs does not have."
        raise PageError(400, "There is no such list", cause, "Open Runs, and choose there.")
    found = await visitor.client.run_list.page(
        contract=job or None,
        status=RunStatus(status) if status else None,
        since=now() - timedelta(hours=int(hours)) if hours else None,
        fold=not ticks,
        after=cursor,
        limit=paging.SIZE,
    )
    chosen = {"job": job, "status": status, "hours": hours, "ticks": ticks}

    def address(**changes: str) -> str:
        query = urlencode({name: value for name, value in (chosen | changes).items() if value})
        return f"runs?{query}".removesuffix("?")

    return page(
        request,
        "runs/list",
        rows=found.rows,
        older=found.following and address(after=found.following.text),
        after=after,
        chosen=chosen,
        address=address,
        jobs=sorted({*await visitor.client.run_list.contract_names(), job} - {""}),
        statuses=list(RunStatus),
        periods=_PERIODS,
    )
