"""What the ledger says is undone of a run, and what is not. Every surface reports from this."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from sqlmodel import Session

from perdure.core.ids import RunId
from perdure.core.states import EffectState
from perdure.effects import compensation, ledger, receipts
from perdure.store import effects, runs
from perdure.store.items import children
from perdure.store.tables import EffectRow
from perdure.tools.workspace.changes.items import NOTHING_LEFT, UndoAction

OUTSIDE = "What it did outside the workspace, as over the network, is not known and is not undone."

_MOST_LISTED = 20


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

    @classmethod
    def of(cls, effect: EffectRow, label: str, note: str | None) -> "UndoItem":
        return cls(effect.id, effect.tool, label, effect.state, note)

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
    """Not undone, or only in part. Compensating again tries these again."""
    cannot_undo: tuple[UndoItem, ...]
    outside: tuple[UndoItem, ...]
    """Commands that could act outside the workspace, where nothing can be undone."""


def status(db: Session, run_id: RunId) -> UndoReport:
    """Reports the combined result of all undos so far, of the run and of its children."""
    family = [*(child.id for child in children(db, runs.get(db, run_id))[::-1]), run_id]
    reports = [_of_one_run(db, each) for each in family]
    parts = zip(*((r.undone, r.failed, r.cannot_undo, r.outside) for r in reports), strict=True)
    return UndoReport(run_id, *(tuple(chain.from_iterable(part)) for part in parts))


def _of_one_run(db: Session, run_id: RunId) -> UndoReport:
    rows = effects.of_run(db, run_id)[::-1]
    labels, remaining = receipts.labels(rows[::-1]), compensation.to_account_for(db, run_id)
    obstacles = {effect.id: compensation.obstacle(effect) for effect in remaining}
    return UndoReport(
        run_id,
        undone=tuple(
            UndoItem.of(e, labels[e.id], e.reason)
            for e in rows
            if ledger.is_undone(e) and not (e.reason or "").startswith(NOTHING_LEFT)
        ),
        failed=tuple(
            UndoItem.of(e, labels[e.id], e.reason) for e in remaining if not obstacles[e.id]
        ),
        cannot_undo=tuple(
            UndoItem.of(e, labels[e.id], obstacles[e.id]) for e in remaining if obstacles[e.id]
        ),
        outside=tuple(
            UndoItem.of(e, labels[e.id], OUTSIDE)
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
