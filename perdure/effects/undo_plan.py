"""What an undo of a run would do, from its ledger and from its workspace as it is now."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from perdure.contracts.model import Contract
from perdure.core.ids import RunId
from perdure.core.states import EffectState
from perdure.effects import workspace_changes
from perdure.effects.undo_status import UndoItem, UndoReport, UndoStepView
from perdure.store.tables import EffectRow
from perdure.tools.actions.declared import how_to_give_result, missing_result
from perdure.tools.base import ToolEnvironment, UndoKind
from perdure.tools.mcp import contract_options
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.workspace.changes import undo
from perdure.tools.workspace.changes.items import NOTHING_LEFT, is_complete
from perdure.tools.workspace.changes.view import WorkspaceView

_UNLESS_CHANGED = "It is put back only if nobody has changed it since."


@dataclass(frozen=True)
class UndoPlanView:
    """What undoing a run would do now."""

    run: RunId
    is_open: bool
    undo: tuple[UndoItem, ...]
    """The effects to undo, newest first. For a partial undo, `steps` says what is left."""
    cannot_undo: tuple[UndoItem, ...]
    outside: tuple[UndoItem, ...] = ()
    """Commands that could act outside the workspace, where nothing can be undone."""
    attempts: int = 0
    """How many effects an undo would try, including those that it is expected to leave."""

    @property
    def left_in_part(self) -> list[UndoItem]:
        return [replace(item, note=None) for item in self.undo if item.left]


def plan(
    tool_env: ToolEnvironment,
    now: UndoReport,
    rows: Sequence[EffectRow],
    *,
    is_open: bool,
    host: str | None,
    env_of: Callable[[RunId], ToolEnvironment],
) -> UndoPlanView:
    """Plans the undo, with blocking I/O.

    `host` is set if the run's files are on another host. `env_of` is for the run's children.
    """
    by_id = {str(effect.id): effect for effect in rows}
    planner, will, will_not = _Planner(tool_env, host), list[UndoItem](), list[UndoItem]()
    for item in now.failed:
        if item.doubt:
            will_not.append(item)
            continue
        if (run_id := by_id[item.id].run_id) != planner.run_id:
            planner.move_to(env_of(run_id))
        planned, is_undone = planner.plan(replace(item, note=None), by_id[item.id])
        if planned.note != NOTHING_LEFT:
            (will if is_undone else will_not).append(planned)
    return UndoPlanView(
        now.run, is_open, tuple(will), (*will_not, *now.cannot_undo), now.outside, len(now.failed)
    )


class _Planner:
    """Plans a run's effects newest first, so that each sees the later ones as undone."""

    def __init__(self, tool_env: ToolEnvironment, host: str | None) -> None:
        self._tool_env, self._host = tool_env, host
        self._view: WorkspaceView | None = None
        self._mask = run_masker(tool_env).text

    @property
    def run_id(self) -> str:
        return self._tool_env.run_id

    def move_to(self, tool_env: ToolEnvironment) -> None:
        """Goes on with an earlier run, which sees what was planned so far if it has that folder."""
        if tool_env.workspace != self._tool_env.workspace:
            self._view = None
        self._tool_env = tool_env

    def plan(self, item: UndoItem, effect: EffectRow) -> tuple[UndoItem, bool]:
        """Returns the item with its plan, and whether any of it will be undone."""
        if not (workspace_changes.has_records(effect) or workspace_changes.is_branch(effect)):
            if why := _why_no_undo(self._tool_env.contract, effect):
                return replace(item, note=why), False
            return replace(
                item, note=_UNLESS_CHANGED if effect.undo == UndoKind.EXACT else None
            ), True
        if self._host:
            note = f"Its files are on the host `{self._host}`, and were not looked at."
            if effect.prepared.get("supervised") is False and not self._tool_env.worktree:
                return replace(item, note=f"{note} A command with no supervisor stays."), False
            return replace(item, note=f"{note} {_UNLESS_CHANGED}"), True
        try:
            return self._plan_files(item, effect)
        except OSError as error:
            return replace(item, note=f"Its files cannot be looked at: {error}."), False

    def _plan_files(self, item: UndoItem, effect: EffectRow) -> tuple[UndoItem, bool]:
        found = workspace_changes.read(self._tool_env, effect)
        if found.problem:
            return replace(item, note=found.problem), False
        if self._view is None:
            self._view = WorkspaceView(self._tool_env)
            self._view.kept |= undo.kept_by_later_turns(self._tool_env)
        items = []
        for record in found.records:
            with closing(record.saved):
                items += undo.plan(self._view, [record])
        note = None if items else NOTHING_LEFT
        if found.is_running:
            note = "It is still running, and will be stopped. This is what it has changed so far."
        steps = [
            UndoStepView(self._mask(i.name), i.action, self._mask(i.detail) or None) for i in items
        ]
        item = replace(item, note=note, steps=tuple(steps))
        return item, bool(item.changed) or is_complete(items)


def _why_no_undo(contract: Contract | None, effect: EffectRow) -> str | None:
    """Why there can be no undo, if it needs a result that is lost and that no check can return."""
    if contract is None or effect.state is EffectState.STARTED:
        return None
    missing = (
        "result" if effect.prepared.get("undo_needs_result") and effect.receipt is None else None
    )
    if (action := contract.actions.get(effect.tool)) and action.undo and not action.check:
        missing = missing_result(action.undo.model_dump(), effect.receipt)
    elif (stated := contract.mcp.get(effect.tool)) and stated.undo:
        if effect.receipt == contract_options.WENT_BADLY:
            return contract_options.NOT_KNOWN
        missing = None if stated.check else missing_result(stated.undo.arguments, effect.receipt)
    fix = how_to_give_result(effect.id)
    return missing and f"Its undo needs `{missing}`, which was not recorded. {fix}"
