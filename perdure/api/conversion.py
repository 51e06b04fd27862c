"""From the client's views, which may change, to the results, which may not."""

from collections.abc import AsyncIterator, Iterable

from perdure.api.results import (
    Approval,
    Change,
    Compensation,
    Contract,
    Diff,
    Effect,
    Event,
    Failure,
    FileDiff,
    Rollout,
    Run,
    UndoPlan,
    UndoStep,
    Usage,
)
from perdure.client.runs.files import RunDiff
from perdure.client.runs.resource import RunUpdate
from perdure.client.runs.views import ApprovalView, EffectView, RunView
from perdure.client.trajectories import formats
from perdure.client.trajectories.rollouts import RolloutResult
from perdure.client.validation.preflight import CheckedContract
from perdure.contracts.params import params_schema
from perdure.core.labels import call_label
from perdure.core.messages import JsonObject
from perdure.effects import undo_plan
from perdure.effects.undo_status import UndoItem, UndoReport
from perdure.store.events import EventKind


def contract(checked: CheckedContract) -> Contract:
    return Contract(
        path=checked.file.path,
        name=checked.contract.name,
        outcome=checked.contract.outcome,
        inputs=params_schema(checked.contract.inputs),
        warnings=tuple(map(str, checked.warnings)),
    )


def run(view: RunView, approvals: Iterable[ApprovalView], doubts: Iterable[EffectView]) -> Run:
    failure, usage = view.failure, view.usage
    return Run(
        id=view.id,
        contract=view.contract,
        status=view.status.value,
        report=view.report,
        failure=Failure(layer=failure.layer.value, message=failure.message) if failure else None,
        reason=view.reason,
        usage=Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            usd=usage.usd,
            model_calls=usage.model_calls,
            tool_calls=usage.tool_calls,
            unknown_tokens=usage.unknown_tokens,
            unknown_usd=usage.unknown_usd,
        ),
        effects=tuple(map(_effect, view.effects)),
        approvals=tuple(map(_approval, approvals)),
        doubts=tuple(map(_effect, doubts)),
        undelivered=tuple(dict.fromkeys(d.to for d in view.delivery if d.state != "delivered")),
        ui_url=view.ui_url,
        branch=view.branch,
    )


def rollout(played: RolloutResult, ended: Run) -> Rollout:
    return Rollout(
        run=ended,
        reward=played.reward.score,
        verified=played.reward.verified,
        messages=formats.openai_messages(played.whole) if played.whole else [],
        tools=formats.openai_tools(played.whole) if played.whole else [],
        examples=list(map(formats.openai, played.parts)),
    )


def compensation(report: UndoReport) -> Compensation:
    return Compensation(
        undone=tuple(map(_change, report.undone)),
        failed=tuple(map(_change, report.failed)),
        cannot_undo=tuple(map(_change, report.cannot_undo)),
        outside=tuple(map(_change, report.outside)),
    )


def diff(found: RunDiff) -> Diff:
    files = tuple(FileDiff(**vars(each)) for each in found.files)
    return Diff(files=files, notes=tuple(found.notes), warnings=tuple(found.warnings))


def plan(found: undo_plan.UndoPlanView) -> UndoPlan:
    return UndoPlan(
        undo=tuple(map(_change, found.undo)),
        cannot_undo=tuple(map(_change, found.cannot_undo)),
        outside=tuple(map(_change, found.outside)),
    )


async def events(updates: AsyncIterator[RunUpdate]) -> AsyncIterator[Event]:
    attempt, draft = None, ""
    told: set[str] = set()
    async for update in updates:
        for row in update.events:
            if row.kind == EventKind.DRAFT:
                earlier = draft if row.data["attempt"] == attempt else ""
                attempt, draft = row.data["attempt"], earlier + row.data["text"]
                yield Event(kind="draft", text=draft)
            elif event := _event(row.kind, row.data):
                yield event
        owed = _owed(update)
        for key, event in owed.items():
            if key not in told:
                yield event
        told = {*owed}


def _event(kind: str, data: JsonObject) -> Event | None:
    match kind:
        case EventKind.SOURCE:
            error = data["error"]
            return Event(kind="source", label=data["label"], text=error or "", ok=not error)
        case EventKind.REPLY if data["text"].strip():
            return Event(kind="reply", text=data["text"])
        case EventKind.RESULT:
            return Event(kind="result", label=data["label"], text=data["text"] or "", ok=data["ok"])
        case EventKind.FINDING:
            return Event(kind="check", label=data["label"], text=data["text"] or "", ok=data["ok"])
        case EventKind.NOTE:
            return Event(kind="note", text=data["text"], ok=data["ok"])
    return None


def _owed(update: RunUpdate) -> dict[str, Event]:
    owed: dict[str, Event] = {}
    for asked in update.approvals:
        label = call_label(asked.tool, asked.arguments)
        owed[asked.id] = Event(kind="approval", label=label, approval=_approval(asked))
    for doubt in update.doubts:
        why = doubt.reason or ""
        owed[doubt.occasion] = Event(
            kind="doubt", label=doubt.label, text=why, doubt=_effect(doubt)
        )
    return owed


def _effect(view: EffectView) -> Effect:
    return Effect(
        id=view.id,
        tool=view.tool,
        arguments=view.arguments,
        state=view.state.value,
        result=view.result,
        reason=view.reason,
        tried_at=view.tried_at,
        request=view.request,
    )


def _approval(view: ApprovalView) -> Approval:
    return Approval(
        id=view.id,
        tool=view.tool,
        arguments=view.arguments,
        preview=view.preview,
        approver=view.approver,
        expires_at=view.expires_at,
        description=view.description,
        asked_because=view.asked_because,
        denial_ends_run=view.denial_ends_run,
    )


def _change(item: UndoItem) -> Change:
    steps = (UndoStep(name=s.name, action=s.action.value, detail=s.detail) for s in item.steps)
    return Change(id=item.id, tool=item.tool, label=item.label, note=item.note, steps=(*steps,))
