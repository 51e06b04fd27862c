"""What became of a run, or what it waits for, in one plain sentence."""

from sqlmodel import Session

from perdure.core.errors import BUDGET_IS_SPENT, Layer
from perdure.core.ids import short
from perdure.core.labels import one_line
from perdure.core.states import EffectRole, EffectState, RunStatus
from perdure.effects.incomplete_runs import INCOMPLETE
from perdure.store import connections, effects, items, runs
from perdure.store.tables import RunRow
from perdure.tools.tool_names import CLARIFY

_LONGEST_CAUSE = 240
_PHRASES = {
    RunStatus.RUNNING: "is running",
    RunStatus.SUCCEEDED: "succeeded",
    RunStatus.NOTHING_TO_REPORT: "had nothing to report",
    RunStatus.SKIPPED: "was skipped",
    RunStatus.MISSED: "missed its slot",
    RunStatus.FAILED: "failed",
    RunStatus.CANCELLED: "was cancelled",
}


def summary(db: Session, run: RunRow) -> str:
    """Describes a run in one line, as in `digest failed its check: digest.md was not written.`"""
    return f"{run.contract} {predicate(db, run)}"


def predicate(db: Session, run: RunRow) -> str:
    """The summary without the contract's name, for a table that has the name already."""
    if run.status is RunStatus.WAITING:
        return f"{waits_for(db, run)}."
    phrase = run.failure_layer.phrase if run.failure_layer else _PHRASES[run.outcome or run.status]
    if "done" in (run.item_counts or {}):
        phrase = _PHRASES[run.outcome or run.status]  # Its items may have failed in many layers.
    if run.outcome is RunStatus.SUCCEEDED and run.reason:
        phrase = "succeeded in part"
    if not (cause := one_line(_cause(db, run), _LONGEST_CAUSE)):
        return f"{phrase}."
    return f"{phrase}: {cause}" + "." * (not cause.endswith((".", "!", "?", "…")))


def repeats_summary(sentence: str, reason: str | None) -> bool:
    """Whether the run's reason would only repeat its summary."""
    return (reason or "").removeprefix(BUDGET_IS_SPENT).strip(". \n") in sentence


def waits_for(db: Session, run: RunRow) -> str:
    """Completes "The run …", for one whose status is `waiting`."""
    if waiting := [child for _, child in items.under_way(db, run.id)]:
        more = f", and {len(waiting) - 1:,} more" * (len(waiting) > 1)
        return f"{waits_for(db, waiting[0])} for the item {items.key_of(waiting[0])}{more}"
    for approval, effect in effects.approvals(db, run.principal, run_id=run.id):
        what = "answer a question" if effect.tool == CLARIFY else f"approve {effect.tool}"
        return f"waits for {approval.approver} to {what} (approval {short(approval.id)})"
    for effect in effects.of_run(db, run.id, EffectState.IN_DOUBT, role=EffectRole.CALL):
        what = f"say whether {effect.tool} happened"
        return f"waits for {run.principal} to {what} (effect {short(effect.id)})"
    for wait in connections.waits_of(db, run.id):
        return f"waits for {run.principal} to sign in (perdure connect {wait.name})"
    return "waits for a person"


def _cause(db: Session, run: RunRow) -> str:
    if run.failure_layer is Layer.VERIFIER:
        failed = [each for each in runs.findings(db, run.id) if each.passed is False]
        if last := [each for each in failed if each.round == failed[-1].round]:
            return _finding(last[0].evidence)
    if run.has_chosen_items and run.report and not run.reason:
        return run.report.partition("\n")[0]
    reason = (run.reason or "").strip().removeprefix(BUDGET_IS_SPENT).removeprefix(INCOMPLETE)
    return reason.removeprefix(f"[{run.failure_layer}] ").partition("\n")[0]


def _finding(evidence: str) -> str:
    """The evidence's first line, with its first problem or a judge's reason."""
    first, second, *_ = [*evidence.splitlines(), "", ""]
    has_detail = second.startswith("- ") or first.startswith("The judge says")
    return f"{first} {second.removeprefix('- ')}" if has_detail else first
