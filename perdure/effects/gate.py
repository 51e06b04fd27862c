"""Checks an effect's run, decision, grant and approval, and claims it, in one transaction."""

from datetime import timedelta

from sqlmodel import Session

from perdure.core.clock import now
from perdure.core.ids import derived_id, short
from perdure.core.messages import JsonObject
from perdure.core.states import EffectRole, EffectState
from perdure.effects import approvals, ledger, lifecycle
from perdure.policy import grants
from perdure.policy.authority import AuthorityLevel, PolicyDecision
from perdure.policy.intent import Intent
from perdure.store import effects, runs
from perdure.store.database import take_turns
from perdure.store.tables import EffectRow, RunRow
from perdure.tools.base import FIRST_READ, EffectClass


class EffectPending(Exception):
    """Another effect must settle before this one can be decided."""


def admit(
    db: Session, intent: Intent, token: str, prepared: JsonObject, preview: str | None
) -> EffectRow:
    """Returns the effect's row. The caller may run the tool only if the row has its `token`."""
    run = runs.lock(db, intent.run_id)
    effect = effects.get(db, intent.id)
    if effect is not None and not wants_claim(effect, intent):
        return effect
    if intent.role is EffectRole.CALL:
        lifecycle.require_open(run)
        grants.hold(db, run.principal)
    elif intent.undoes:
        _require_nobody_else_undoing(db, intent)
    effect = effect or ledger.add(db, run, intent)
    # What is about to run is what an approval must match, and what an undo will be given.
    effect.arguments, effect.may_retry = intent.call.arguments, False
    if FIRST_READ in effect.prepared:  # A second read could see what an earlier attempt did.
        prepared = {**prepared, FIRST_READ: effect.prepared[FIRST_READ]}
    if intent.decision is None or _allows(db, run, effect, intent, intent.decision, preview):
        effect.prepared, effect.claimed_at = prepared, now()
        # Undone in the reverse of the order in which they happen, not in which they were asked for.
        effect.position = ledger.next_position(run)
        ledger.claim(effect, intent, token)
    return effect


def wants_claim(effect: EffectRow, intent: Intent) -> bool:
    if effect.state is EffectState.STAGED:
        return intent.verified
    return effect.state is EffectState.AWAITING_APPROVAL or effect.may_retry


def is_granted(db: Session, intent: Intent) -> bool:
    """Checks only the grant, which is enough for a free read or a resend under the same key."""
    run = runs.get(db, intent.run_id)
    try:
        return bool(grants.require(db, run.principal, run.contract, intent.tool.spec.name))
    except grants.NotGranted:
        return False


def readmit(db: Session, intent: Intent, seen_token: str | None, token: str) -> EffectRow | None:
    """Takes an open claim over, to resend under its key. None if its grant or approval is over."""
    run = runs.lock(db, intent.run_id)
    grants.hold(db, run.principal)
    effect = db.get_one(EffectRow, intent.id)
    if intent.role is EffectRole.CALL and not is_granted(db, intent):
        return None
    if approvals.has_expired(db, effect):
        return None
    if effect.state is EffectState.STARTED and effect.token == seen_token:
        ledger.claim(effect, intent, token)
    return effect


def _allows(
    db: Session,
    run: RunRow,
    effect: EffectRow,
    intent: Intent,
    decision: PolicyDecision,
    preview: str | None,
) -> bool:
    """Whether the effect may run now. If not, its row gets the state and the reason."""
    if refusal := _refusal(db, run, effect, decision):
        effect.state, effect.reason = EffectState.DENIED, refusal
        lifecycle.drop_approval(db, run, effect)
        return False
    changes_things = intent.tool.traits.effect_class is not EffectClass.READ
    if (decision.staged and not intent.verified) or (run.dry_run and changes_things):
        _stage(db, run, effect)
        return False
    if earlier := _done_already(db, effect, intent):
        effect.state, effect.repeat_of = EffectState.DONE, earlier.id
        effect.result, effect.receipt = earlier.result, earlier.receipt
        effect.is_error = earlier.is_error
        effect.reason = f"Done before, in run {short(earlier.run_id)}, so not done again."
        if earlier.is_error:
            resolve = f"perdure effects resolve {short(earlier.id)} --did-not-happen"
            effect.reason += f" If it did nothing then, `{resolve}` frees its key."
        lifecycle.drop_approval(db, run, effect)
        return False
    if effect.approval_id:
        return approvals.use(db, run, effect, intent.contract, decision, preview)
    if standing := grants.standing_approval(db, run, effect, decision.subjects):
        effect.grant_id = standing.id
    elif decision.level.asks:
        effect.reason = f"It needs approval, because {decision.why}."
        approvals.ask(db, run, effect, intent.contract, decision, preview)
        return False
    return True


def _refusal(db: Session, run: RunRow, effect: EffectRow, decision: PolicyDecision) -> str | None:
    if decision.level is AuthorityLevel.REFUSE:
        return f"This call is refused: {decision.why}."
    try:
        effect.grant_id = grants.require(db, run.principal, run.contract, effect.tool).id
    except grants.NotGranted as missing:
        effect.grant_id = None
        effect.lacked_authority = True
        return str(missing)
    if doubt := effects.in_doubt_like(db, effect, run.session_id):
        effect.lacked_authority = True
        return (
            f"{effect.tool} is blocked, because an earlier call of it is in doubt. To lift this: "
            f"perdure effects resolve {short(doubt)} --happened (or --did-not-happen)"
        )
    return None


def _stage(db: Session, run: RunRow, effect: EffectRow) -> None:
    staged = effects.of_run(db, run.id, EffectState.STAGED)
    duplicates = (e for e in staged if (e.tool, e.arguments) == (effect.tool, effect.arguments))
    if duplicate := next(
        (duplicate for duplicate in duplicates if duplicate.id != effect.id), None
    ):
        effect.state, effect.repeat_of = EffectState.DISCARDED, duplicate.id
        effect.reason = f"The same call is staged already, as {short(duplicate.id)}."
    else:
        effect.state, effect.was_staged = EffectState.STAGED, True


def _done_already(db: Session, effect: EffectRow, intent: Intent) -> EffectRow | None:
    business_key = intent.tool.once_per(intent.call)
    if business_key is None:
        return None
    effect.once_key = derived_id(effect.principal, effect.contract, effect.tool, business_key)
    take_turns(db, effect.once_key)
    holder = effects.holder_of(db, effect.once_key)
    if holder is None or holder.claimed_at is None:
        return None
    if holder.state.is_unsettled or effects.open_undo(db, holder.id):
        raise EffectPending
    window = intent.tool.traits.once_for
    lapsed = window is not None and holder.claimed_at + timedelta(seconds=window) <= now()
    return None if lapsed else holder


def _require_nobody_else_undoing(db: Session, intent: Intent) -> None:
    original = db.get_one(EffectRow, intent.undoes)
    if not ledger.needs_undo(original) or effects.open_undo(db, original.id):
        raise EffectPending
