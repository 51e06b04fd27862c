"""The pages below a run's own: a sub-agent's steps, one step in full, and the diff of its files."""

from fastapi import APIRouter, Request, Response

from perdure.core.errors import NotFound, UsageError
from perdure.gateway.web import live_runs, paging
from perdure.gateway.web.access import PageError, PageRoute, SignedIn
from perdure.gateway.web.rendering import page

router = APIRouter(route_class=PageRoute)


@router.get("/runs/{run}/agents/{agent}")
async def show_sub_agent(request: Request, visitor: SignedIn, run: str, agent: str) -> Response:
    stamp = await live_runs.stamp(visitor, run)
    if live_runs.is_unchanged(request, stamp):
        return Response(status_code=304)
    return page(
        request,
        "runs/sub_agent",
        run=await visitor.client.timelines.heading(run),
        timeline=await live_runs.timeline(request, visitor, run, agent),
        stamp=stamp,
    )


@router.get("/runs/{run}/steps/{step}")
async def show_step(
    request: Request, visitor: SignedIn, run: str, step: str, agent: str | None = None
) -> Response:
    number, timelines = live_runs.step_number(step), visitor.client.timelines
    timeline = await timelines.read(run, agent=agent, start=number, limit=1)
    if [each.number for each in timeline.steps] != [number]:
        raise NotFound("This run has no such step.")
    return page(request, "runs/step", run=await timelines.heading(run), timeline=timeline)


@router.get("/runs/{run}/diff")
async def show_diff(request: Request, visitor: SignedIn, run: str) -> Response:
    client = visitor.client
    heading = await client.timelines.heading(run)
    try:
        diff = await client.acting_as(client.principal, heading.profile).run_files.diff(heading.id)
    except UsageError as error:
        raise PageError(410, "The diff is gone", error.cause, error.fix) from None
    files = paging.page_of(request, "files", diff.files)
    return page(request, "runs/diff", run=heading, diff=diff, files=files)
