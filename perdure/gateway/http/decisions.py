"""What waits for a person: effects in doubt, approvals and the inbox."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query
from pydantic import AwareDatetime, Field, StrictBool

from perdure.client.results.inbox import InboxItem
from perdure.client.runs.approvals import AnsweredApproval
from perdure.client.runs.views import ApprovalView, EffectView
from perdure.core.states import ApprovalScope, EffectState, Verdict
from perdure.effects.undo_status import UndoReport
from perdure.gateway.http.callers import Decider, Reader
from perdure.gateway.http.paging import Page
from perdure.gateway.http.routing import Body, Id, api_router

router = api_router("decisions")


class ResolveBody(Body):
    happened: StrictBool
    tried_at: AwareDatetime | None = None
    """The effect's, as you saw it. The request is refused if the effect was tried again since."""
    result: Any = None
    """The JSON that the call returned, so that its undo can work."""


class ApproveBody(Body):
    scope: ApprovalScope = ApprovalScope.ONCE


class ReasonBody(Body):
    why: str | None = None


class AnswerBody(Body):
    text: str = Field(pattern=r"\S")


class VerdictBody(Body):
    replace: StrictBool = False
    """Whether it takes the place of another person's verdict."""


class AcceptBody(VerdictBody):
    why: str | None = None


class RejectBody(VerdictBody):
    why: str
    compensate: StrictBool = False


@dataclass(frozen=True)
class RejectedItem(InboxItem):
    compensation: UndoReport | None


@router.get("/effects")
async def list_effects(
    caller: Reader,
    page: Page,
    run: Annotated[str | None, Query(max_length=200)] = None,
    state: EffectState | None = None,
) -> list[EffectView]:
    """The newest, in pages. With `run`, all of that run's at once, oldest first."""
    if run is not None:
        client, run_id = await caller.run(run)
        return await client.effects.newest(run=run_id, state=state, limit=page.fetch)
    found = await caller.client.effects.newest(
        state=state, limit=page.fetch, after=page.after, every_profile=True
    )
    return page.of(found, lambda effect: (effect.created_at, effect.id))


@router.post("/effects/{effect}/resolve")
async def resolve_effect(caller: Decider, effect: Id, body: ResolveBody) -> EffectView:
    return await caller.client.effects.resolve(
        effect, happened=body.happened, as_of=body.tried_at, result=body.result
    )


@router.get("/approvals")
async def list_approvals(caller: Reader, page: Page, answered: bool = False) -> list[ApprovalView]:
    """All that are pending. With `answered`, those that have an answer instead, in pages."""
    if not answered:
        return await caller.client.approvals.pending()
    found = await caller.client.approvals.answered(limit=page.fetch, after=page.after)
    return page.of(found, lambda each: (each.answered_at or each.expires_at, each.id))


@router.post("/approvals/{approval}/approve")
async def approve(
    caller: Decider, approval: Id, body: ApproveBody | None = None
) -> AnsweredApproval:
    """Refused with 422 if the run finds that the call is no longer as it was shown."""
    scope = body.scope if body else ApprovalScope.ONCE
    return await caller.client.approvals.approve(approval, scope=scope)


@router.post("/approvals/{approval}/deny")
async def deny(caller: Decider, approval: Id, body: ReasonBody | None = None) -> AnsweredApproval:
    why = body.why if body else None
    return await caller.client.approvals.answer(approval, approved=False, why=why)


@router.post("/approvals/{approval}/answer")
async def answer(caller: Decider, approval: Id, body: AnswerBody) -> AnsweredApproval:
    """For a question that an agent asked."""
    return await caller.client.approvals.answer(approval, approved=True, why=body.text)


@router.get("/inbox")
async def list_inbox(
    caller: Reader, page: Page, answered: Annotated[bool, Query(alias="all")] = False
) -> list[InboxItem]:
    found = await caller.client.inbox.items(answered=answered, limit=page.fetch, after=page.after)
    return page.of(found, lambda item: (item.created_at, item.id))


@router.get("/inbox/{run}")
async def open_item(caller: Reader, run: Id) -> InboxItem:
    return await caller.client.inbox.open(run)


@router.post("/inbox/{run}/accept")
async def accept(caller: Decider, run: Id, body: AcceptBody | None = None) -> InboxItem:
    body = body or AcceptBody()
    return await caller.client.inbox.answer(run, Verdict.ACCEPTED, body.why, overrule=body.replace)


@router.post("/inbox/{run}/reject")
async def reject(caller: Decider, run: Id, body: RejectBody) -> RejectedItem:
    item = await caller.client.inbox.answer(
        run, Verdict.REJECTED, body.why, will_undo=body.compensate, overrule=body.replace
    )
    report = await caller.client.inbox.compensate(item.id) if body.compensate else None
    return RejectedItem(**vars(item), compensation=report)


@router.post("/inbox/{run}/discard")
async def discard(caller: Decider, run: Id, body: VerdictBody | None = None) -> InboxItem:
    overrule = body is not None and body.replace
    return await caller.client.inbox.answer(run, Verdict.DISCARDED, overrule=overrule)
