"""Copies the client's views into the public result types, which have fewer fields."""

from collections.abc import AsyncIterator
from dataclasses import fields
from enum import Enum
from typing import Any, TypeVar

from perdure.api import results
from perdure.api.results import Approval, Effect, Event, LoadedContract, Run
from perdure.client.runs import views
from perdure.client.runs.drafts import Draft
from perdure.client.runs.events import DraftEvent, Pending, ReplyEvent, RunUpdate
from perdure.client.validation.preflight import CheckedContract
from perdure.contracts.params import params_schema
from perdure.core.labels import call_label
from perdure.effects.undo_status import UndoItem, UndoStepView
from perdure.tools.workspace.changes.diff import FileDiffView

T = TypeVar("T")

NESTED: dict[type, type] = {
    views.ApprovalView: Approval,
    views.EffectView: Effect,
    views.FailureView: results.Failure,
    views.UsageView: results.Usage,
    FileDiffView: results.FileDiff,
    UndoItem: results.Change,
    UndoStepView: results.UndoStep,
}
"""The public type of each view that occurs inside another."""


def public(kind: type[T], view: object, **more: object) -> T:
    """Fills each field of `kind` from `more`, or else from the view's field of the same name."""
    values, names = vars(view) | more, (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: _value(values[name]) for name in names})


def _value(value: Any) -> Any:
    if kind := NESTED.get(type(value)):
        return public(kind, value)
    if isinstance(value, list):
        return tuple(map(_value, value))
    return value.value if isinstance(value, Enum) else value


def contract(checked: CheckedContract) -> LoadedContract:
    return LoadedContract(
        path=checked.file.path,
        name=checked.contract.name,
        outcome=checked.contract.outcome,
        inputs=params_schema(checked.contract.inputs),
        warnings=tuple(map(str, checked.warnings)),
    )


def run(
    view: views.RunView, approvals: list[views.ApprovalView], doubts: list[views.EffectView]
) -> Run:
    undelivered = dict.fromkeys(each.to for each in view.delivery if each.state != "delivered")
    return public(Run, view, approvals=approvals, doubts=doubts, undelivered=[*undelivered])


async def events(updates: AsyncIterator[RunUpdate]) -> AsyncIterator[Event]:
    draft, announced = Draft(), set[str]()
    async for update in updates:
        for event in update.events:
            if isinstance(event, DraftEvent):
                yield Event(kind="draft", text=draft.add(event))
            elif not isinstance(event, ReplyEvent) or event.text.strip():
                label, ok = getattr(event, "label", ""), getattr(event, "ok", None)
                yield Event(kind=event.kind, text=event.text, label=label, ok=ok)
        for key, pending in update.pending.items():
            if key not in announced:
                yield _waiting_for(pending)
        announced = {*update.pending}


def _waiting_for(pending: Pending) -> Event:
    if isinstance(pending, views.ApprovalView):
        label = call_label(pending.tool, pending.arguments)
        return Event(kind="approval", label=label, approval=public(Approval, pending))
    doubt = public(Effect, pending)
    return Event(kind="doubt", label=pending.label, text=pending.reason or "", doubt=doubt)
