"""A run's page, the verdict on its report, and cancelling or repeating it."""

from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response

from perdure.core.errors import StoredOnly, UsageError
from perdure.core.hosts import is_loopback
from perdure.core.ids import OWNER, random_id
from perdure.core.states import EffectState, Verdict
from perdure.gateway.web import live_runs
from perdure.gateway.web.access import PageRoute, SignedIn, Visitor
from perdure.gateway.web.cards import ApprovalCard, DoubtCard
from perdure.gateway.web.paging import page_of
from perdure.gateway.web.rendering import go_to, page
from perdure.gateway.web.run_spend import costs, meters

router = APIRouter(route_class=PageRoute)


@router.get("/runs/{run}")
async def show(request: Request, visitor: SignedIn, run: str) -> Response:
    client = visitor.client
    stamp = await live_runs.stamp(visitor, run)  # First, so that the page is no older than it.
    if live_runs.is_unchanged(request, stamp):
        return Response(status_code=304)
    reading = await client.inbox.read(run)
    item, whole = reading.item, reading.run
    status = await client.inbox.undo_status(item.id)
    timeline = await live_runs.timeline(request, visitor, item.id) if whole else None
    family = {item.id, *(each.run for each in (whole.items if whole else ()))}
    return page(
        request,
        "run",
        item=item,
        run=whole,
        may_undo=bool(status.failed or item.status.is_open),
        undo_failures=[
            each
            for each in status.failed
            if each.state is EffectState.COMPENSATION_FAILED and not each.doubt
        ],
        asks=[
            ApprovalCard(each) for each in await client.approvals.pending() if each.run in family
        ],
        rulings=[
            DoubtCard(each) for each in await client.inbox.doubts() if each.effect.run in family
        ],
        effects=page_of(request, "effects", whole.effects if whole else []),
        addresses=page_of(request, "addresses", whole.addresses if whole else []),
        refusals=page_of(request, "refusals", whole.refusals if whole else []),
        children=page_of(request, "items", whole.items if whole else []),
        item_costs=costs(whole) if whole else {},
        timeline=timeline,
        stamp=stamp,
        meters=meters(whole, timeline.seconds_used) if whole and timeline else [],
        temporal_url=whole and _temporal_url(request, visitor, whole.ui_url),
        again_key=whole and client.reruns.is_offered(whole) and random_id(),
    )


def _temporal_url(request: Request, visitor: Visitor, url: str | None) -> str | None:
    """That UI shows everybody's runs, and one on loopback opens only on this machine."""
    if url is None or visitor.client.principal != OWNER:
        return None
    came_from = urlsplit(request.headers.get("referer", "")).hostname or request.url.hostname
    is_proxied = any(name in request.headers for name in ("forwarded", "x-forwarded-for"))
    is_here = not is_proxied and all(
        is_loopback(h or "") for h in (request.url.hostname, came_from)
    )
    return url if is_here or not is_loopback(urlsplit(url).hostname or "") else None


@router.post("/runs/{run}/cancel")
async def cancel(request: Request, visitor: SignedIn, run: str) -> Response:
    run_id, _, session = await visitor.client.runs.locate(run)
    if session:
        raise UsageError("This run is a turn of a conversation.", "Stop it there.")
    did = "cancelled"
    try:
        await visitor.client.runs.cancel(run_id)
    except StoredOnly:
        did = "cancel-stored"
    except UsageError:
        did = "had-ended"
    return go_to(request, f"runs/{run_id}", did=did)


@router.post("/runs/{run}/again")
async def run_again(request: Request, visitor: SignedIn, run: str) -> Response:
    started = await visitor.client.reruns.start(run, key=visitor.form.get("key", ""))
    return go_to(request, f"runs/{started.id}", did="again")


@router.post("/runs/{run}/verdict")
async def give_verdict(request: Request, visitor: SignedIn, run: str) -> Response:
    inbox, why = visitor.client.inbox, visitor.form.get("why", "")
    run_id, did = (await inbox.undo_status(run)).run, visitor.action(*Verdict)
    if did == Verdict.REJECTED and not why.strip():
        raise UsageError("A rejection needs its reason.", "Go back, and say what was wrong.")
    item = await inbox.answer(run_id, Verdict(did), why, seen=visitor.form.get("seen", ""))
    if item.verdict_by != visitor.client.principal:
        return go_to(request, f"runs/{run_id}", did="same")
    # Whoever rejects a result may want it undone next.
    return go_to(request, f"runs/{run_id}" if did == Verdict.REJECTED else "inbox", did=did)
