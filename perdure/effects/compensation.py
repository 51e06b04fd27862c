"""Works out how to undo a run. Each undo is itself an effect, with its own claim and key."""

from dataclasses import replace
from typing import Any

from sqlmodel import Session

from perdure.core.ids import EffectId, RunId, derived_id, random_id, short
from perdure.core.messages import JsonObject
from perdure.core.states import EffectRole, EffectState
from perdure.effects import ledger
from perdure.store import effects, items, runs
from perdure.store.tables import EffectRow, RunRow
from perdure.tools.base import (
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    Tool,
    ToolTraits,
    UndoKind,
)

DELIVERED = "What was delivered stays delivered."


class UndoTool(Tool):
    """Wraps the undo of one effect as a Tool, so that the executor can run it."""

    def __init__(self, tool: Tool, original: Invocation, receipt: Any) -> None:
        self.spec = tool.spec
        self.traits = ToolTraits(tool.traits.undo_class, key_lifetime=tool.traits.key_lifetime)
        self._tool, self._original, self._receipt = tool, original, receipt

    def parse(self, arguments: JsonObject) -> JsonObject:
        return arguments

    def timeout(self, call: Invocation) -> float:
        return self._tool.timeout(self._original)

    async def run(self, call: Invocation) -> InvocationResult:
        original = replace(self._original, interrupt=call.interrupt)
        return await self._tool.undo(original, self._receipt, call.key)

    async def check(self, call: Invocation) -> InvocationResult | None:
        if await self._tool.check(self._original) is None:
            return InvocationResult("Its check no longer finds it.")
        # Some undos, such as posting a correction, leave the original in place.
        raise OutcomeUnknown("its check still finds the original, which an undo may well leave.")


def is_needed(db: Session, run: RunRow) -> bool:
    """Whether a sealed run has claims to settle, or effects to undo, before it can close."""
    open_claims = effects.of_run(db, run.id, EffectState.STARTED, role=EffectRole.CALL)
    return bool(open_claims or (run.roll_back and undoable(db, run.id)))


def request_undo(db: Session, run_id: RunId, only_branch: bool) -> str:
    """Records a person's request to undo the run and its children, and returns the request's id."""
    (run, children), request = items.lock_with_children(db, run_id), random_id()
    for each in (run, *children):
        each.undo_requests = {**(each.undo_requests or {}), request: only_branch}
    return request


def undoable(db: Session, run_id: RunId) -> list[EffectRow]:
    """The run's effects that can be undone, newest first."""
    return [effect for effect in to_account_for(db, run_id) if obstacle(effect) is None]


def to_account_for(db: Session, run_id: RunId) -> list[EffectRow]:
    """Whatever the run did, or may have done, that is not undone yet. Newest first."""
    found = [
        effect
        for effect in effects.of_run(db, run_id)
        if ledger.needs_undo(effect) or effect.state.is_unsettled
        if ledger.is_own_change(effect) or effect.role is EffectRole.DELIVERY
    ]
    return sorted(found, key=lambda effect: effect.position, reverse=True)


def obstacle(effect: EffectRow) -> str | None:
    """Why the effect cannot be undone, if its row shows that."""
    if effect.role is EffectRole.DELIVERY:
        return DELIVERED
    resolve = f"`perdure effects resolve {short(effect.id)}`"
    if effect.state is EffectState.IN_DOUBT and ledger.is_undone(effect):
        return (
            "It was cut off, and what it did outside the workspace is not known. "
            f"Find out, then rule on it with {resolve}."
        )
    if effect.state is EffectState.IN_DOUBT and not ledger.needs_undo(effect):
        return f"It is in doubt. Rule on it first, with {resolve}."
    return "Its tool has no undo." if effect.undo == UndoKind.NONE else None


def undo_of(db: Session, effect_id: EffectId, request: str) -> tuple[EffectId, EffectRow | None]:
    """The id of an effect's undo, and its row if it has one.

    An unsettled undo is continued. Otherwise each compensation request gets a new one.
    """
    undo_id = EffectId(derived_id(effect_id, "undo", request))
    undo = effects.open_undo(db, effect_id) or effects.get(db, undo_id)
    return (undo.id if undo else undo_id), undo


def cannot_undo(db: Session, seen: EffectRow, reason: str) -> None:
    runs.lock(db, seen.run_id)
    effect = db.get_one(EffectRow, seen.id)
    if ledger.needs_undo(effect):
        effect.state, effect.reason = EffectState.COMPENSATION_FAILED, reason
