"""An approval binds one effect, its exact arguments, an approver and an expiry."""

import json

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import ApprovalId, PrincipalId, derived_id, short
from perdure.core.states import ApprovalState, EffectState, Scope
from perdure.effects import grants, lifecycle
from perdure.effects.authority import Level, Ruling
from perdure.store import effects, events, runs
from perdure.store.tables import Approval, Effect, Run
from perdure.tools.registry import CLARIFY


def approver_for(contract: Contract, level: Level) -> tuple[PrincipalId, bool]:
    """Who answers, and whether whoever started the run may answer too."""
    named = contract.authority.escalate_to if level is Level.ESCALATE else None
    named = named or contract.authority.approver
    return PrincipalId(named or contract.consumer.name), named is None


def ask(
    db: Session, run: Run, effect: Effect, contract: Contract, ruling: Ruling, preview: str | None
) -> None:
    approver, has_deputy = approver_for(contract, ruling.level)
    effect.state = EffectState.AWAITING_APPROVAL
    effect.approval_id = ApprovalId(derived_id(effect.id, "approval"))
    db.flush()
    db.add(
        Approval(
            id=effect.approval_id,
            effect_id=effect.id,
            arguments_hash=_hash(effect),
            preview=preview,
            subjects=list(ruling.subjects),
            approver=approver,
            deputy=run.principal if has_deputy else None,
            expires_at=now() + contract.authority.wait,
        )
    )
    lifecycle.refresh_status(db, run)


def use(db: Session, run: Run, effect: Effect, approval: Approval, preview: str | None) -> bool:
    """Uses the approval up, if it allows the effect now. Denies the effect if it never will."""
    if approval.arguments_hash != _hash(effect):
        effect.state = EffectState.DENIED
        effect.reason = "The arguments are not those that were shown for approval."
        lifecycle.drop_approval(db, run, effect)
    elif approval.state is ApprovalState.USED:
        return True  # By a try at this same effect that certainly did not happen.
    elif approval.expires_at <= now():
        unused = "was not used" if approval.state is ApprovalState.APPROVED else "was not given"
        approval.state = ApprovalState.EXPIRED
        effect.state, effect.lacked_authority = EffectState.DENIED, True
        effect.reason = f"The approval of {approval.approver} for {effect.tool} {unused} in time."
        lifecycle.refresh_status(db, run)
    elif None not in (preview, approval.preview) and preview != approval.preview:
        approval.state, effect.state = ApprovalState.CLOSED, EffectState.DENIED
        effect.reason = "What it would change is no longer as shown for approval. Look again first."
        lifecycle.decided(db, run)
    elif approval.state is ApprovalState.APPROVED:
        approval.state = ApprovalState.USED
        return True
    return False


def may_answer(approval: Approval, principal: PrincipalId) -> bool:
    return principal in (approval.approver, approval.deputy)


def answer(
    db: Session,
    principal: PrincipalId,
    prefix: str,
    *,
    approved: bool,
    reason: str | None,
    scope: Scope = Scope.ONCE,
) -> tuple[Approval, Effect]:
    """Records a person's answer. The same answer again changes nothing."""
    matches = effects.approvals(db, principal, prefix=prefix)
    approval, effect = runs.only(matches, "approval", prefix, "perdure approvals list")
    run = runs.lock(db, effect.run_id)
    db.refresh(approval)
    db.refresh(effect)
    if not may_answer(approval, principal):
        verb = "approve" if approved else "deny"
        raise UsageError(
            f"Only {approval.approver} can answer this.",
            f"They run: perdure --as {approval.approver} {verb} {short(approval.id)}",
        )
    if approved and reason and effect.tool != CLARIFY:
        cause = f"This is a call of {effect.tool}, and no question."
        raise UsageError(cause, f"Use `perdure approve {short(approval.id)}`, or `deny`.")
    given = (ApprovalState.APPROVED, ApprovalState.USED) if approved else (ApprovalState.DENIED,)
    if approval.state in given:
        return approval, effect
    if approval.state is not ApprovalState.PENDING or approval.expires_at <= now():
        raise UsageError(f"Approval {short(approval.id)} {_PAST[approval.state]}.")
    approval.state, approval.reason = given[0], reason
    approval.answered_by, approval.answered_at = principal, now()
    if approved:
        _extend(db, run, effect, approval, scope)
        events.note(db, run.id, f"{principal} approved {effect.tool}.", ok=True)
    else:
        effect.state = EffectState.DENIED
        effect.reason = f"{principal} denied this call" + (f": {reason}" if reason else ".")
    lifecycle.decided(db, run)
    return approval, effect


def _extend(db: Session, run: Run, effect: Effect, approval: Approval, scope: Scope) -> None:
    if scope is Scope.ONCE:
        return
    if not approval.subjects:
        raise UsageError("Calls like this one are asked about each time.", "Approve it once.")
    if scope is Scope.SESSION and run.session_id is None:
        raise UsageError("This call is not part of a session.", "Approve it once, or --always.")
    session_id = run.session_id if scope is Scope.SESSION else None
    for subject in approval.subjects:
        grants.record(
            db, run.principal, run.contract, effect.tool, covers=subject, session_id=session_id
        )


_PAST = {
    ApprovalState.PENDING: "has expired",
    ApprovalState.EXPIRED: "has expired",
    ApprovalState.APPROVED: "was given already",
    ApprovalState.USED: "was given and used already",
    ApprovalState.DENIED: "was denied already",
    ApprovalState.CLOSED: "is closed, because its call is no longer wanted",
}


def _hash(effect: Effect) -> str:
    return derived_id(effect.tool, json.dumps(effect.arguments, sort_keys=True))
