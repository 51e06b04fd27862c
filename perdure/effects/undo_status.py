"""What the ledger says is undone of a run, and what is not. Every surface reports from this."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from sqlmodel import Session

from perdure.core.ids import RunId, short
from perdure.core.states import EffectRole, EffectState, UndoState
from perdure.effects import compensation, ledger, receipts
from perdure.effects.compensation import DELIVERED
from perdure.store import effects, runs
from perdure.store.items import children
from perdure.store.tables import EffectRow, RunRow
from perdure.store.tables.pruned_runs import PrunedRunRow
from perdure.tools.workspace.changes.items import NOTHING_LEFT, UndoAction

OUTSIDE = "What it did outside the workspace, as over the network, is not known and is not undone."

_MOST_LISTED = 20
_AFTER_AN_UNDO = (EffectState.COMPENSATED, EffectState.COMPENSATION_FAILED)


@dataclass(frozen=True)
class UndoStepView:
    """What an undo will do with one file, folder, commit or branch."""

    name: str
    action: UndoAction
    detail: str | None


@dataclass(frozen=True)
class UndoItem:
    """An effect or a delivery, as compensation left it."""

    id: str
    tool: str
    label: str
    state: EffectState
    note: str | None
    """For example, why it was not undone."""
    steps: tuple[UndoStepView, ...] = ()
    """The planned steps. They are empty except in a plan."""
    doubt: str | None = None
    """The effect in doubt, itself or its undo, that needs a ruling before anything is tried."""

    @property
    def changed(self) -> list[UndoStepView]:
        return [step for step in self.steps if step.action is not UndoAction.LEAVE]

    @property
    def left(self) -> list[UndoStepView]:
        return [step for step in self.steps if step.action is UndoAction.LEAVE]


@dataclass(frozen=True)
class UndoReport:
    """What is undone of a run, and what is not. Each part is newest first."""

    run: RunId
    undone: tuple[UndoItem, ...]
    failed: tuple[UndoItem, ...]
    """Not undone, or only in part. Compensating again tries those that have no `doubt`."""
    cannot_undo: tuple[UndoItem, ...]
    outside: tuple[UndoItem, ...]
    """Commands that could act outside the workspace, where nothing can be undone."""


def status(db: Session, run_id: RunId) -> UndoReport:
    """Reports the combined result of all undos so far, of the run and of its children."""
    if db.get(PrunedRunRow, run_id):  # What is left of its ledger only holds `once_per` keys.
        return UndoReport(run_id, (), (), (), ())
    family = [*(child.id for child in children(db, runs.get(db, run_id))[::-1]), run_id]
    reports = [_of_one_run(db, each) for each in family]
    parts = zip(*((r.undone, r.failed, r.cannot_undo, r.outside) for r in reports), strict=True)
    return UndoReport(run_id, *(tuple(chain.from_iterable(part)) for part in parts))


def state(db: Session, run: RunRow) -> UndoState | None:
    """None if nothing of the run was taken back, and no attempt at that has failed."""
    if pruned := db.get(PrunedRunRow, run.id):
        return pruned.undo
    # An undo of a run that changed nothing still withdraws its report.
    is_withdrawn = not all((run.undo_requests or {}).values())
    if not (run.undo_requests or effects.of_run(db, run.id, *_AFTER_AN_UNDO)):
        return None
    now = status(db, run.id)
    if any(item.state is EffectState.COMPENSATION_FAILED for item in now.failed):
        return UndoState.UNDO_FAILED
    if now.failed or now.outside or any(item.note != DELIVERED for item in now.cannot_undo):
        return UndoState.UNDONE_IN_PART if now.undone else None
    return UndoState.UNDONE if now.undone or is_withdrawn else None


def _of_one_run(db: Session, run_id: RunId) -> UndoReport:
    rows = effects.of_run(db, run_id)[::-1]
    labels, remaining = receipts.labels(rows[::-1]), compensation.to_account_for(db, run_id)
    obstacles = {effect.id: compensation.obstacle(effect) for effect in remaining}
    doubts = {
        e.undoes or e.id: e.id
        for e in rows
        if e.state is EffectState.IN_DOUBT and e.role is not EffectRole.DELIVERY
        if e.undoes or obstacles.get(e.id)
    }

    def item(effect: EffectRow, note: str | None) -> UndoItem:
        doubt = doubts.get(effect.id)
        if doubt and doubt != effect.id:
            note = f"{note} Rule on that first, with `perdure effects resolve {short(doubt)}`."
        return UndoItem(effect.id, effect.tool, labels[effect.id], effect.state, note, doubt=doubt)

    return UndoReport(
        run_id,
        undone=tuple(
            item(e, e.reason)
            for e in rows
            if ledger.is_undone(e) and not (e.reason or "").startswith(NOTHING_LEFT)
        ),
        failed=tuple(item(e, e.reason) for e in remaining if not obstacles[e.id]),
        cannot_undo=tuple(item(e, obstacles[e.id]) for e in remaining if obstacles[e.id]),
        outside=tuple(
            item(e, OUTSIDE)
            for e in rows
            if ledger.reaches_outside(e) and not obstacles.get(e.id)
            if e.id in obstacles or ledger.is_undone(e)
        ),
    )


def lines(title: str, items: Sequence[UndoItem]) -> list[str]:
    """Formats the items as a titled list for a message. It is empty if there are none."""
    listed = [f"- {i.label}: {i.note}" if i.note else f"- {i.label}" for i in items[:_MOST_LISTED]]
    more = [f"- and {len(items) - _MOST_LISTED:,} more"] * (len(items) > _MOST_LISTED)
    return ["", f"{title}:", *listed, *more] if items else []
