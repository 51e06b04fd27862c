"""The list of jobs, one job, and what anyone may do with a job of their own."""

from fastapi import APIRouter, Request, Response

from perdure.client.access.authors import is_author
from perdure.client.jobs.drafts import Drafts
from perdure.client.jobs.health import Jobs
from perdure.core.ids import random_id
from perdure.gateway.web.access import PageRoute, SignedIn, Visitor
from perdure.gateway.web.paging import page_of
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)


@router.get("/jobs")
async def all_jobs(request: Request, visitor: SignedIn) -> Response:
    jobs = Jobs(visitor.client)
    names = page_of(request, "jobs", await jobs.names())
    found = await jobs.get(*names.items)
    return page(request, "jobs/list", names=names, jobs=found, drafts=_draft_names(visitor))


@router.get("/jobs/{name}")
async def one_job(request: Request, visitor: SignedIn, name: str) -> Response:
    [job] = await Jobs(visitor.client).get(name)
    drafts = _draft_names(visitor)
    return page(request, "jobs/job", name=name, job=job, drafts=drafts, key=random_id())


@router.post("/jobs/{name}")
async def control(request: Request, visitor: SignedIn, name: str) -> Response:
    jobs, action = Jobs(visitor.client), visitor.action("run", "pause", "resume", "delete")
    if action == "delete":
        await jobs.delete(name)
        return go_to(request, "jobs", did="job-deleted")
    schedules = await jobs.schedules_with(name)
    if action == "run":
        run = await schedules.trigger(name, key=visitor.form.get("key"))
        return go_to(request, f"runs/{run.id}")
    await (schedules.pause if action == "pause" else schedules.resume)(name)
    return go_to(request, f"jobs/{name}", did=f"job-{action}d")


def _draft_names(visitor: Visitor) -> list[str] | None:
    """None for someone who may not write contracts."""
    client = visitor.client
    return Drafts(client).names() if is_author(client.settings, client.principal) else None
