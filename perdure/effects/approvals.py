"""Asks for, answers and uses approvals.

Each binds an effect, as shown, to an approver and expiry.

This is in `effects/`, and not in `policy/`, because answering one changes its effect and its run in
the same transaction.
"""

import json
from datetime import datetime

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import AlreadyAnswered, UsageError
from perdure.core.ids import ApprovalId, PrincipalId, derived_id, short
from perdure.core.labels import one_line
from perdure.core.states import ApprovalScope, ApprovalState, EffectState
from perdure.effects import lifecycle
from perdure.policy import grants
from perdure.policy.authority import AuthorityLevel, PolicyDecision
from perdure.store import effects, events, outages, runs
from perdure.store.tables import ApprovalRow, EffectRow, RunRow
from perdure.tools.tool_names import CLARIFY

_LONGEST_QUOTE = 300
_APPROVED = (ApprovalState.APPROVED, ApprovalState.USED)
_SCOPE_PHRASES: dict[ApprovalScope | None, str] = {
    ApprovalScope.ONCE: ", for that call alone",
    ApprovalScope.SESSION: ", for the whole session",
    ApprovalScope.ALWAYS: ", for all calls like it",
}


def approver_for(contract: Contract, level: AuthorityLevel) -> tuple[PrincipalId, bool]:
    """Who answers, and whether whoever started the run may answer too."""
    named = contract.authority.escalate_to if level is AuthorityLevel.ESCALATE else None
    named = named or contract.authority.approver
    return PrincipalId(named or contract.consumer.name), named is None


def ask(
    db: Session,
    run: RunRow,
    effect: EffectRow,
    contract: Contract,
    decision: PolicyDecision,
    preview: str | None,
) -> None:
    approver, has_deputy = approver_for(contract, decision.level)
    effect.state = EffectState.AWAITING_APPROVAL
    effect.approval_id = ApprovalId(derived_id(effect.id, "approval"))
    db.flush()
    db.add(
        ApprovalRow(
            id=effect.approval_id,
            effect_id=effect.id,
            arguments_hash=_hash(effect),
            preview=preview,
            asked_because=decision.why,
            subjects=list(decision.subjects),
            approver=approver,
            deputy=run.principal if has_deputy else None,
            expires_at=now() + contract.authority.wait,
        )
    )
    lifecycle.refresh_status(db, run)


def use(
    db: Session,
    run: RunRow,
    effect: EffectRow,
    contract: Contract,
    decision: PolicyDecision,
    preview: str | None,
) -> bool:
    """Consumes the approval if it allows the effect now, and denies the effect if it never will.

    An approval that was used by an attempt that certainly did not happen also covers the next
    attempt, after the same checks.
    """
    approval = db.get_one(ApprovalRow, effect.approval_id)
    if approval.expires_at <= now():
        late = "was not given" if approval.state is ApprovalState.PENDING else "was not used"
        approval.state = ApprovalState.EXPIRED
        effect.state, effect.lacked_authority = EffectState.DENIED, True
        effect.reason = f"The approval of {approval.approver} for {effect.tool} {late} in time."
        lifecycle.refresh_status(db, run)
    elif difference := _difference(approval, effect, contract, decision, preview):
        approval.state = ApprovalState.CLOSED
        effect.state, effect.reason = EffectState.DENIED, difference
        lifecycle.decided(db, run)
    elif approval.state in _APPROVED:
        approval.state = ApprovalState.USED
        return True
    return False


def has_expired(db: Session, effect: EffectRow) -> bool:
    """Whether the effect depends on an approval that has expired."""
    return (
        bool(effect.approval_id) and db.get_one(ApprovalRow, effect.approval_id).expires_at <= now()
    )


def _difference(
    approval: ApprovalRow,
    effect: EffectRow,
    contract: Contract,
    decision: PolicyDecision,
    preview: str | None,
) -> str | None:
    """How the call differs from what the approver was shown, if it does."""
    if approval.arguments_hash != _hash(effect):
        return "The arguments are not those that were shown for approval."
    approver, _ = approver_for(contract, decision.level)
    if decision.level is AuthorityLevel.ESCALATE and approver != approval.approver:
        # A path can resolve to another file by the time its call is approved.
        return f"It now needs the approval of {approver}, because {decision.why}."
    # Rows from before `asked_because` hold only the first line of an action's preview.
    is_comparable = approval.asked_because is not None or effect.tool not in contract.actions
    if is_comparable and preview not in (None, approval.preview):
        return "What it would change is no longer as shown for approval. Look again first."
    shown = approval.asked_because
    if unseen := [why for why in decision.warnings if shown is not None and why not in shown]:
        return f"It needs a new approval, because {unseen[0]}."
    return None


def may_answer(approval: ApprovalRow, principal: PrincipalId) -> bool:
    return principal in (approval.approver, approval.deputy)


def answer(
    db: Session,
    principal: PrincipalId,
    prefix: str,
    *,
    approved: bool,
    reason: str | None,
    scope: ApprovalScope = ApprovalScope.ONCE,
) -> tuple[ApprovalRow, EffectRow]:
    """Records a person's answer. The same answer again changes nothing. Any other is refused."""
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
    given = _APPROVED if approved else (ApprovalState.DENIED,)
    is_same = (approval.reason, approval.scope or ApprovalScope.ONCE) == (reason, scope)
    if approval.state in given and is_same:
        return approval, effect
    # If the service is down, its next start moves the expiry past the outage.
    last_up = outages.last_seen(db, runs.host_of(db, run.version_id))
    _require_pending(approval, effect, last_up or now())
    approval.state, approval.reason, approval.scope = given[0], reason, scope
    approval.answered_by, approval.answered_at = principal, now()
    if approved:
        _extend(db, run, effect, approval, scope)
        did = "answered the question" if effect.tool == CLARIFY else f"approved {effect.tool}"
        events.note(db, run.id, f"{principal} {did}.", ok=True)
    else:
        effect.state = EffectState.DENIED
        effect.reason = f"{principal} denied this call" + (f": {reason}" if reason else ".")
    lifecycle.decided(db, run)
    return approval, effect


def _require_pending(approval: ApprovalRow, effect: EffectRow, moment: datetime) -> None:
    noun = "Question" if effect.tool == CLARIFY else "Approval"
    name, by = f"{noun} {short(approval.id)}", approval.answered_by
    words = f': "{one_line(approval.reason, _LONGEST_QUOTE)}"' if approval.reason else ""
    if approval.state is ApprovalState.DENIED:
        raise AlreadyAnswered(f"{name} was denied already, by {by}{words}. That stands.")
    if approval.state in _APPROVED:
        first = f"given already, by {by}{_SCOPE_PHRASES.get(approval.scope, '')}"
        if effect.tool == CLARIFY:
            first = f"answered already, by {by}{words}"
        raise AlreadyAnswered(f"{name} was {first}. That stands.")
    if approval.state is ApprovalState.CLOSED:
        raise UsageError(f"{name} is closed. {effect.reason or 'Its call no longer needs it.'}")
    if approval.state is ApprovalState.EXPIRED or approval.expires_at <= moment:
        raise UsageError(f"{name} has expired.")


def _extend(
    db: Session, run: RunRow, effect: EffectRow, approval: ApprovalRow, scope: ApprovalScope
) -> None:
    if scope is ApprovalScope.ONCE:
        return
    if not approval.subjects:
        raise UsageError("Calls like this one are asked about each time.", "Approve it once.")
    if scope is ApprovalScope.SESSION and run.session_id is None:
        raise UsageError("This call is not part of a session.", "Approve it once, or --always.")
    session_id = run.session_id if scope is ApprovalScope.SESSION else None
    for subject in approval.subjects:
        grants.record(
            db, run.principal, run.contract, effect.tool, covers=subject, session_id=session_id
        )


def _hash(effect: EffectRow) -> str:
    return derived_id(effect.tool, json.dumps(effect.arguments, sort_keys=True))
