"""The typed events of a run, which the CLI, the Python API and every gateway read."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from sqlmodel import Session

from perdure.client.runs import views
from perdure.client.runs.views import ApprovalView, EffectView, UsageView
from perdure.core.ids import EffectId, PrincipalId, RunId
from perdure.core.states import EffectRole, EffectState, RunStatus
from perdure.store import effects, events, items, runs
from perdure.store.events import EventKind
from perdure.store.tables import EventRow

Kind = Literal["source", "draft", "reply", "result", "check", "note"]


@dataclass(frozen=True)
class SourceEvent:
    kind: ClassVar[Kind] = "source"
    id: int
    label: str
    ok: bool
    text: str
    """Why the source could not be read."""
    size: int
    """In characters."""


@dataclass(frozen=True)
class DraftEvent:
    """The next piece of a reply that is streaming. `drafts.py` puts the pieces together.

    A piece with no text withdraws the draft so far, which turned out to be reasoning.
    """

    kind: ClassVar[Kind] = "draft"
    id: int
    attempt: str
    text: str


@dataclass(frozen=True)
class ReplyEvent:
    kind: ClassVar[Kind] = "reply"
    id: int
    step: int
    text: str
    calls: list[str]
    """The labels of its tool calls."""
    depth: int
    """0 for the run's own agent, and more for a sub-agent."""


@dataclass(frozen=True)
class ResultEvent:
    kind: ClassVar[Kind] = "result"
    id: int
    label: str
    ok: bool
    text: str
    depth: int
    tail: str = ""
    """The last lines of a failure, or the output of a command that the person typed."""
    edit: EffectId | None = None
    """The call's effect, if it changed files."""


@dataclass(frozen=True)
class CheckEvent:
    kind: ClassVar[Kind] = "check"
    id: int
    label: str
    ok: bool | None
    text: str


@dataclass(frozen=True)
class NoteEvent:
    kind: ClassVar[Kind] = "note"
    id: int
    ok: bool | None
    text: str


RunEvent = SourceEvent | DraftEvent | ReplyEvent | ResultEvent | CheckEvent | NoteEvent
Pending = ApprovalView | EffectView
"""An approval that needs an answer, or an effect in doubt that needs resolving."""


@dataclass(frozen=True)
class RunUpdate:
    """The events since the last update, and the run's current state."""

    events: list[RunEvent]
    status: RunStatus
    usage: UsageView
    approvals: list[ApprovalView]
    doubts: list[EffectView]

    @property
    def pending(self) -> dict[str, Pending]:
        """All that waits for a person, by its `occasion`."""
        pending: list[Pending] = [*self.approvals, *self.doubts]
        return {each.occasion: each for each in pending}

    def events_after(self, seen: int) -> list[RunEvent]:
        """Leaves out the events that a reader was given before it reconnected."""
        return [event for event in self.events if event.id > seen]


def read_update(db: Session, principal: PrincipalId, run_id: RunId, seen: int) -> RunUpdate:
    # The status is read first: once it says closed, every event is there to be read.
    run = runs.get(db, run_id)
    approvals, doubts = [], []
    if run.status is RunStatus.WAITING:
        for each in (run_id, *(child.id for _, child in items.under_way(db, run_id))):
            pending = effects.approvals(db, principal, run_id=each)
            approvals += [views.approval_view(db, *pair, principal) for pair in pending]
            in_doubt = effects.of_run(db, each, EffectState.IN_DOUBT, role=EffectRole.CALL)
            doubts += [views.effect_view(effect) for effect in in_doubt]
    new = [from_row(row) for row in events.after(db, run_id, seen)]
    return RunUpdate(new, run.status, views.usage_view(run), approvals, doubts)


def from_row(row: EventRow) -> RunEvent:
    event_id, data = row.id or 0, row.data
    text, depth = data.get("text") or "", data.get("depth", 0)
    match row.kind:
        case EventKind.SOURCE:
            error = data["error"] or ""
            return SourceEvent(event_id, data["label"], not error, error, data["size"])
        case EventKind.DRAFT:
            return DraftEvent(event_id, data["attempt"], text)
        case EventKind.REPLY:
            return ReplyEvent(event_id, data["step"], text, data["calls"], depth)
        case EventKind.RESULT:
            details = data.get("tail", ""), data.get("edit")
            return ResultEvent(event_id, data["label"], data["ok"], text, depth, *details)
        case EventKind.FINDING:
            return CheckEvent(event_id, data["label"], data["ok"], text)
    return NoteEvent(event_id, data.get("ok"), text)
