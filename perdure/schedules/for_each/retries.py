"""Whether an item is tried again, going by its latest run."""

from sqlmodel import Session, col, select

from perdure.core.errors import Layer
from perdure.core.ids import RunId
from perdure.core.states import ApprovalState, EffectRole, RunStatus
from perdure.effects import compensation, workspace_changes
from perdure.effects.lifecycle import PARENT_ENDED
from perdure.schedules import results
from perdure.store import runs
from perdure.store.tables import ApprovalRow, ContractVersionRow, EffectRow, RunRow
from perdure.store.tables.items import ItemRow

_PERIOD_CAP = "`budget.per_"
"""Part of the reason of a run that met a cap for a day or a month."""


def met_period_cap(run: RunRow) -> bool:
    return run.failure_layer in (Layer.BUDGET, Layer.PROVIDER) and _PERIOD_CAP in (run.reason or "")


def is_counted(run: RunRow) -> bool:
    """Whether a run counts against `for_each.tries`.

    An outage is not the item's fault, so it counts only if the run has paid for tokens.
    """
    if run.outcome is not RunStatus.FAILED:
        return False
    has_spent = run.input_tokens or run.output_tokens or run.unknown_tokens
    if met_period_cap(run):  # Otherwise an item that no day can pay for would be tried for ever.
        return bool(has_spent and (run.item or {}).get("is_first"))
    # A model call that used no tokens was never answered.
    met_outage = run.model_calls or (run.item or {}).get("met_outage")
    return bool(has_spent or not met_outage)


def record_outage(db: Session, run_id: RunId) -> None:
    """Records that a call of an item's run failed because its service was unavailable."""
    if (run := runs.lock(db, run_id)).item:
        run.item = run.item | {"met_outage": True}


def failures(db: Session, item: ItemRow, latest: RunRow, behaviour: str) -> int:
    """How often the item has failed under the contract as it is now. An edit starts afresh."""
    if (
        item.is_requested
        or db.get_one(ContractVersionRow, latest.version_id).behaviour != behaviour
    ):
        return 0
    return item.failures + is_counted(latest)


def why_set_aside(db: Session, latest: RunRow, failed: int, tries: int) -> str | None:
    """Why the item of a run that failed or was cancelled now waits for a person, if it does."""
    if results.is_undone(latest.undo_requests):
        return "its run was undone"
    if latest.outcome is RunStatus.CANCELLED and latest.reason != PARENT_ENDED:
        return "its run was cancelled"
    denied = select(ApprovalRow.id).join(EffectRow, col(EffectRow.id) == ApprovalRow.effect_id)
    denied = denied.where(EffectRow.run_id == latest.id, ApprovalRow.state == ApprovalState.DENIED)
    if db.exec(denied.limit(1)).first():
        return "a person denied its call"
    for effect in compensation.to_account_for(db, latest.id):
        is_outward = effect.tool == "send_message" or not workspace_changes.own_tool(effect)
        if is_outward and effect.role is EffectRole.CALL and not effect.once_key:
            return f"its call of {effect.tool} was not undone, and would be made twice"
    return f"it has failed {failed} times (`for_each.tries`)" if failed >= tries else None
