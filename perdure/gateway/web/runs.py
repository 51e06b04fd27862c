"""A run's page, and the verdict on its report."""

from fastapi import APIRouter, Request, Response

from perdure.core.errors import UsageError
from perdure.core.states import Verdict
from perdure.gateway.web.access import PageRoute, SignedIn
from perdure.gateway.web.cards import ApprovalCard, DoubtCard
from perdure.gateway.web.paging import page_of
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)


@router.get("/runs/{run}")
async def show(request: Request, visitor: SignedIn, run: str) -> Response:
    client = visitor.client
    reading = await client.inbox.read(run)
    item, whole = reading.item, reading.run
    status = await client.inbox.undo_status(item.id)
    messages = []
    if whole:
        own = client.acting_as(client.principal, whole.profile)
        messages = await own.runs.transcript(item.id)
    return page(
        request,
        "run",
        item=item,
        run=whole,
        may_undo=bool(status.failed or item.status.is_open),
        undone=len(status.undone),
        asks=[
            ApprovalCard(each) for each in await client.approvals.pending() if each.run == item.id
        ],
        rulings=[
            DoubtCard(each) for each in await client.inbox.doubts() if each.effect.run == item.id
        ],
        effects=page_of(request, "effects", whole.effects if whole else []),
        addresses=page_of(request, "addresses", whole.addresses if whole else []),
        refusals=page_of(request, "refusals", whole.refusals if whole else []),
        transcript=page_of(request, "transcript", messages),
    )


@router.post("/runs/{run}/verdict")
async def give_verdict(request: Request, visitor: SignedIn, run: str) -> Response:
    inbox, did, why = visitor.client.inbox, visitor.form.get("do"), visitor.form.get("why", "")
    run_id = (await inbox.undo_status(run)).run
    if did not in list(Verdict):
        raise UsageError("The form gives no verdict.", "Go back, and use one of its buttons.")
    if did == Verdict.REJECTED and not why.strip():
        raise UsageError("A rejection needs its reason.", "Go back, and say what was wrong.")
    item = await inbox.answer(run_id, Verdict(str(did)), why, seen=visitor.form.get("seen", ""))
    if item.verdict_by != visitor.client.principal:
        return go_to(request, f"runs/{run_id}", did="same")
    # Whoever rejects a result may want it undone next.
    return go_to(request, f"runs/{run_id}" if did == Verdict.REJECTED else "inbox", did=did)
