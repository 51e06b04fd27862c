"""What the Python API returns: the part of the client's views that programs may rely on.

A field is filled from the view's field of the same name. Add fields, and never rename one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

Status = Literal[
    "running",
    "waiting",
    "succeeded",
    "nothing_to_report",
    "skipped",
    "missed",
    "failed",
    "cancelled",
]
EventKind = Literal["source", "draft", "reply", "result", "check", "note", "approval", "doubt"]


@dataclass(frozen=True, kw_only=True)
class LoadedContract:
    """A contract's file, which was valid when it was loaded."""

    path: Path
    name: str
    outcome: str
    inputs: Mapping[str, Any]
    """The JSON Schema of its inputs."""
    warnings: tuple[str, ...]


Contract = LoadedContract
"""Its public name. Inside the package, `Contract` is the model in `contracts/`."""


@dataclass(frozen=True, kw_only=True)
class Effect:
    """One call in a run's ledger."""

    id: str
    tool: str
    arguments: Mapping[str, Any]
    state: str
    result: str | None
    reason: str | None
    """Why it is in this state, where that needs saying."""
    tried_at: datetime | None
    """When its latest try began."""
    request: str | None = None
    """All that an action sent or ran."""


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A call that waits for a person's yes or no."""

    id: str
    tool: str
    arguments: Mapping[str, Any]
    preview: str | None
    """What it would change, such as a diff, or an action's whole request."""
    approver: str
    expires_at: datetime
    description: str | None = None
    """The action's description in the contract, if the tool is an action."""
    asked_because: str | None = None
    denial_ends_run: bool = False
    """It is a fixed step or a staged call, and the run fails without it."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a run failed, and in which layer."""

    layer: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a run has spent."""

    input_tokens: int
    output_tokens: int
    usd: float
    model_calls: int
    tool_calls: int
    unknown_tokens: int = 0
    unknown_usd: float = 0
    """The most that may have been billed besides, for requests that reported no usage."""


@dataclass(frozen=True, kw_only=True)
class FileDiff:
    """A run's net change to one file."""

    path: str
    status: Literal["added", "modified", "deleted", "moved", "changed"]
    """`changed` is any of the others."""
    moved_from: str | None
    is_author_known: bool
    patch: str | None
    """A unified diff. None if the content is the same, or if `note` says why there is none."""
    added: int | None
    removed: int | None
    note: str | None


@dataclass(frozen=True, kw_only=True)
class Diff:
    """What a run changed in its workspace."""

    files: tuple[FileDiff, ...]
    notes: tuple[str, ...]
    """What the diff may lack."""
    warnings: tuple[str, ...]
    """Protected files that a command was refused, or that changed while one ran."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """A snapshot of a run."""

    id: str
    contract: str
    status: Status
    report: str | None
    failure: Failure | None
    reason: str | None
    """Why it did not succeed, or had nothing to report."""
    usage: Usage
    effects: tuple[Effect, ...]
    approvals: tuple[Approval, ...]
    """The approvals that it waits for."""
    doubts: tuple[Effect, ...]
    """The effects in doubt that a person must resolve before it goes on."""
    undelivered: tuple[str, ...]
    """The targets that its report or notice is not known to have reached."""
    ui_url: str | None
    branch: str | None = None
    """The git branch that has its changes, if it ran in a worktree."""

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "waiting")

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

    kind: EventKind
    text: str = ""
    label: str = ""
    """The source, call or check that it is about."""
    ok: bool | None = None
    approval: Approval | None = None
    doubt: Effect | None = None


@dataclass(frozen=True, kw_only=True)
class UndoStep:
    """What an undo will do with one file, folder, commit or branch."""

    name: str
    action: Literal["restore", "remove", "leave"]
    detail: str | None


@dataclass(frozen=True, kw_only=True)
class Change:
    """An effect or a delivery, as compensation left it."""

    id: str
    tool: str
    label: str
    note: str | None
    """For example, why it was not undone."""
    steps: tuple[UndoStep, ...] = ()
    """Filled only in an `UndoPlan`."""


@dataclass(frozen=True, kw_only=True)
class Compensation:
    """The result of undoing a run."""

    undone: tuple[Change, ...]
    failed: tuple[Change, ...]
    """Compensating again tries these again."""
    cannot_undo: tuple[Change, ...]
    outside: tuple[Change, ...] = ()
    """Commands that could reach outside the workspace, where nothing is undone."""


@dataclass(frozen=True, kw_only=True)
class UndoPlan:
    """What undoing a run would do now."""

    undo: tuple[Change, ...]
    """Newest first. Of one that is undone in part, `steps` says what is left."""
    cannot_undo: tuple[Change, ...]
    outside: tuple[Change, ...]
