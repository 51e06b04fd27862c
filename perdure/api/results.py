"""What the Python API returns: the client's own views, under their public names."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from perdure.client.runs import events, views
from perdure.client.runs.drafts import Draft
from perdure.client.runs.files import RunDiff
from perdure.client.sessions.turn_views import TurnView
from perdure.client.sessions.views import SessionView
from perdure.contracts import model
from perdure.core.labels import call_label
from perdure.effects.undo_plan import UndoPlanView
from perdure.effects.undo_status import UndoItem, UndoReport, UndoStepView
from perdure.tools.workspace.changes.diff import FileDiffView

Approval = views.ApprovalView
Change = UndoItem
Compensation = UndoReport
ContractModel = model.Contract
Diff = RunDiff
Effect = views.EffectView
Failure = views.FailureView
FileDiff = FileDiffView
Session = SessionView
Turn = TurnView
UndoPlan = UndoPlanView
UndoStep = UndoStepView
Usage = views.UsageView


@dataclass(frozen=True, kw_only=True)
class LoadedContract:
    """A contract, which was valid when it was loaded."""

    path: Path
    name: str
    outcome: str
    inputs: Mapping[str, Any]
    """The JSON Schema of its inputs."""
    warnings: tuple[str, ...]
    data: Mapping[str, Any] | None = None
    """A copy of it, if it was given as an object. There is then no file at `path`."""


Contract = LoadedContract
"""Its public name. Inside the package, `Contract` is what is exported as `ContractModel`."""


@dataclass(frozen=True, kw_only=True)
class Run(views.RunView):
    """A snapshot of a run: what `perdure runs show --json` has, and what it waits for."""

    approvals: tuple[Approval, ...]
    """The approvals that it waits for."""
    doubts: tuple[Effect, ...]
    """The effects in doubt that a person must resolve before it goes on."""

    @property
    def reply(self) -> str:
        """The agent's answer to a message, or a job's report. Empty until there is one."""
        return self.report or ""

    @property
    def undelivered(self) -> tuple[str, ...]:
        """The targets that its report or notice is not known to have reached."""
        return tuple(dict.fromkeys(each.to for each in self.delivery if each.state != "delivered"))

    @property
    def ended(self) -> bool:
        return not self.status.is_open

    @property
    def ok(self) -> bool:
        """It succeeded, had nothing to report, or was skipped."""
        return self.status in ("succeeded", "nothing_to_report", "skipped")


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """One attempt at a contract, with its trajectory and reward."""

    run: Run
    reward: float | None
    """1 or 0. None if the outcome says nothing about the model, as after a provider's error."""
    verified: bool | None
    messages: list[dict[str, Any]]
    """The whole trajectory in OpenAI's chat format, the system prompt first."""
    tools: list[dict[str, Any]]
    examples: list[dict[str, Any]]
    """What the model saw, as `runs export --format openai` has it. A compression adds one."""


@dataclass(frozen=True, kw_only=True)
class Event:
    """One thing that happened in a run. Ignore kinds that you do not know."""

    kind: Literal["source", "draft", "reply", "result", "check", "note", "approval", "doubt"]
    text: str = ""
    label: str = ""
    """The source, call or check that it is about."""
    ok: bool | None = None
    approval: Approval | None = None
    doubt: Effect | None = None


async def events_in(updates: AsyncIterator[events.RunUpdate]) -> AsyncIterator[Event]:
    """Gives each draft whole, and each approval or doubt once."""
    draft, announced = Draft(), set[str]()
    async for update in updates:
        for event in update.events:
            if isinstance(event, events.DraftEvent):
                yield Event(kind="draft", text=draft.add(event))
            elif not isinstance(event, events.ReplyEvent) or event.text.strip():
                label, ok = getattr(event, "label", ""), getattr(event, "ok", None)
                yield Event(kind=event.kind, text=event.text, label=label, ok=ok)
        for key, pending in update.pending.items():
            if key not in announced:
                yield _waiting_for(pending)
        announced = {*update.pending}


def _waiting_for(pending: events.Pending) -> Event:
    if isinstance(pending, Approval):
        label = call_label(pending.tool, pending.arguments)
        return Event(kind="approval", label=label, approval=pending)
    return Event(kind="doubt", label=pending.label, text=pending.reason or "", doubt=pending)
