"""What waits for a person, and their answers to approvals, questions and doubts."""

from fastapi import APIRouter, Request, Response

from perdure.core.errors import StoredOnly, UsageError
from perdure.core.states import ApprovalState, EffectRole
from perdure.gateway.web import paging
from perdure.gateway.web.access import PageRoute, SignedIn, Visitor
from perdure.gateway.web.cards import ApprovalCard, DoubtCard
from perdure.gateway.web.first_steps import first_steps
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)


@router.get("/")
async def home(request: Request, visitor: SignedIn) -> Response:
    return go_to(request, "inbox")


@router.get("/inbox")
async def waiting(request: Request, visitor: SignedIn) -> Response:
    client = visitor.client
    asks = [
        a
        for a in map(ApprovalCard, await client.approvals.pending())
        if a.state is ApprovalState.PENDING
    ]
    rulings = [DoubtCard(doubt) for doubt in await client.inbox.doubts()]
    items = await client.inbox.items(limit=paging.needed(request, "results"))
    return page(
        request,
        "inbox",
        first_steps=await first_steps(client),
        own_runs=await client.inbox.own_among({ask.approval.run for ask in asks}),
        sign_ins=[each for each in await client.connections.all() if each.waiting and each.problem],
        asks=paging.page_of(request, "asks", [a for a in asks if a.approval.may_answer]),
        rulings=paging.page_of(request, "doubts", rulings),
        results=paging.page_of(request, "results", items),
        others=paging.page_of(request, "others", [a for a in asks if not a.approval.may_answer]),
    )


@router.get("/approvals/{approval}")
async def show_approval(request: Request, visitor: SignedIn, approval: str) -> Response:
    found = await visitor.client.approvals.get(approval)
    own_runs = await visitor.client.inbox.own_among([found.run])
    return page(request, "approval", ask=ApprovalCard(found), own_runs=own_runs)


@router.post("/approvals/{approval}")
async def answer(request: Request, visitor: SignedIn, approval: str) -> Response:
    path, did = await give_answer(visitor, approval)
    return go_to(request, path, did=did)


async def give_answer(visitor: Visitor, approval: str) -> tuple[str, str]:
    """Returns the page that follows, and the key of its confirmation."""
    ask, form = ApprovalCard(await visitor.client.approvals.get(approval)), visitor.form
    if ask.is_question and "choice" in form:
        did, why = "answer", form["choice"] or None
    else:
        did = visitor.action("answer" if ask.is_question else "approve", "deny")
        why = form.get("why") or None
    if did == "answer" and not (why or "").strip():
        raise UsageError("The answer is empty.", "Go back, and write one.")
    approvals = visitor.client.approvals
    try:
        if did == "approve":
            given = await approvals.approve(ask.approval.id)
        else:
            given = await approvals.answer(ask.approval.id, approved=did == "answer", why=why)
    except StoredOnly:
        return "inbox", "stored"
    if given.answered_by != visitor.client.principal:
        return f"approvals/{given.id}", "same"
    if did == "approve" and not given.has_started:
        did = "approve-unchecked"
    elif did == "deny" and given.denial_ends_run:
        did = "deny-step"
    return "inbox", did


@router.get("/effects/{effect}")
async def show_doubt(request: Request, visitor: SignedIn, effect: str) -> Response:
    return page(request, "doubt", ruling=DoubtCard(await visitor.client.inbox.doubt(effect)))


@router.post("/effects/{effect}")
async def resolve(request: Request, visitor: SignedIn, effect: str) -> Response:
    path, did = await give_ruling(visitor, effect)
    return go_to(request, path, did=did)


async def give_ruling(visitor: Visitor, effect: str) -> tuple[str, str]:
    """Returns the page that follows, and the key of its confirmation."""
    doubt = await visitor.client.inbox.doubt(effect)
    seen, did = doubt.effect, visitor.action("happened", "did-not-happen")
    # A form that is sent again must not resolve the new try that it caused the first time.
    if visitor.form.get("occasion") != seen.occasion:
        return f"effects/{seen.id}", "tried-again"
    try:
        happened = did == "happened"
        await visitor.client.effects.resolve(seen.id, happened=happened, as_of=seen.tried_at)
    except StoredOnly:
        did = "stored"
    if seen.role is EffectRole.UNDO and doubt.may_read_run and did != "stored":
        # No run waits for this ruling, so trying the undo again is up to the person.
        following = "undone" if happened else "undo"
        return f"runs/{seen.run}/{following}", f"undo-{did}"
    return "inbox", did
