"""The plan for undoing a run, the undoing, and what came of it."""

import asyncio

from fastapi import APIRouter, Request, Response

from perdure.core.ids import RunId
from perdure.effects.undo_status import UndoReport
from perdure.gateway.web.access import PageRoute, SignedIn
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)

_SECONDS_FOR_AN_UNDO = 5
"""After that a page says that it goes on, since a proxy would give up on a long request."""


@router.get("/runs/{run}/undo")
async def show_plan(request: Request, visitor: SignedIn, run: str) -> Response:
    item = (await visitor.client.inbox.read(run)).item
    return page(request, "undo", item=item, plan=await visitor.client.inbox.undo_plan(item.id))


@router.post("/runs/{run}/undo")
async def undo(request: Request, visitor: SignedIn, run: str) -> Response:
    run_id, undoing = (await visitor.client.inbox.undo_status(run)).run, _undoing(request)
    if run_id not in undoing or undoing[run_id].done():
        undoing[run_id] = asyncio.create_task(visitor.client.inbox.compensate(run_id))
    await asyncio.wait([undoing[run_id]], timeout=_SECONDS_FOR_AN_UNDO)
    return go_to(request, f"runs/{run_id}/undone")


@router.get("/runs/{run}/undone")
async def show_undone(request: Request, visitor: SignedIn, run: str) -> Response:
    inbox, undoing = visitor.client.inbox, _undoing(request)
    reading = await inbox.read(run)
    run_id = reading.item.id
    if run_id in undoing and undoing[run_id].done():
        undoing.pop(run_id).result()
    status = await inbox.undo_status(run_id)
    return page(request, "undone", item=reading.item, goes_on=run_id in undoing, status=status)


def _undoing(request: Request) -> dict[RunId, asyncio.Task[UndoReport]]:
    tasks: dict[RunId, asyncio.Task[UndoReport]] = request.app.state.undoing
    return tasks
