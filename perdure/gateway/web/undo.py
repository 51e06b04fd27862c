"""The plan for undoing a run, the undoing, and what came of it."""

import asyncio
from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from perdure.core.ids import RunId
from perdure.effects.undo_status import UndoItem, UndoReport
from perdure.gateway.web.access import PageRoute, SignedIn, Visitor
from perdure.gateway.web.cards import DoubtCard
from perdure.gateway.web.paging import Page, page_of
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)

_SECONDS_FOR_AN_UNDO = 5
"""After that a page says that it goes on, since a proxy would give up on a long request."""


@router.get("/runs/{run}/undo")
async def show_plan(request: Request, visitor: SignedIn, run: str) -> Response:
    item = (await visitor.client.inbox.read(run)).item
    if item.pruned_at:
        return page(request, "undo_pruned", item=item)
    plan = await visitor.client.inbox.undo_plan(item.id)
    rulings = await _rulings(request, visitor, plan.cannot_undo)
    return page(request, "undo", item=item, plan=plan, rulings=rulings)


@router.post("/runs/{run}/undo")
async def undo(request: Request, visitor: SignedIn, run: str) -> Response:
    item, undoing = (await visitor.client.inbox.read(run)).item, _undoing(request)
    run_id = item.id
    if item.pruned_at:
        return go_to(request, f"runs/{run_id}/undone")
    if run_id not in undoing or undoing[run_id].done():
        undoing[run_id] = asyncio.create_task(visitor.client.inbox.compensate(run_id))
    await asyncio.wait([undoing[run_id]], timeout=_SECONDS_FOR_AN_UNDO)
    return go_to(request, f"runs/{run_id}/undone")


@router.get("/runs/{run}/undone")
async def show_undone(request: Request, visitor: SignedIn, run: str) -> Response:
    inbox, undoing = visitor.client.inbox, _undoing(request)
    reading = await inbox.read(run)
    run_id = reading.item.id
    if reading.item.pruned_at:
        return page(request, "undo_pruned", item=reading.item)
    if run_id in undoing and undoing[run_id].done():
        undoing.pop(run_id).result()
    status = await inbox.undo_status(run_id)
    return page(
        request,
        "undone",
        item=reading.item,
        goes_on=run_id in undoing,
        status=status,
        rulings=await _rulings(request, visitor, (*status.failed, *status.cannot_undo)),
    )


async def _rulings(
    request: Request, visitor: Visitor, items: Iterable[UndoItem]
) -> Page[DoubtCard]:
    """The doubts that hold these items up, and that the visitor may rule on."""
    wanted, doubts = {item.doubt for item in items}, await visitor.client.inbox.doubts()
    return page_of(request, "doubts", [DoubtCard(d) for d in doubts if d.effect.id in wanted])


def _undoing(request: Request) -> dict[RunId, asyncio.Task[UndoReport]]:
    tasks: dict[RunId, asyncio.Task[UndoReport]] = request.app.state.undoing
    return tasks
