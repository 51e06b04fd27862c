"""What a tool is, and what the ledger needs to know about it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.config.settings import Settings
from perdure.contracts.templates import as_text
from perdure.core.audit import Refusal
from perdure.core.ids import OWNER, EffectId, PrincipalId, SessionId, TranscriptId
from perdure.core.messages import Image, JsonObject, ToolSpec
from perdure.tools.sensitive.names import FileAccess

if TYPE_CHECKING:
    from perdure.contracts.model import Contract
    from perdure.store.database import Store
    from perdure.tools.workspace.changes.record import ChangeRecord
    from perdure.tools.workspace.worktrees.state import Worktree


class EffectClass(StrEnum):
    """What a retry may do when it finds that an earlier attempt never reported back."""

    READ = "read"
    """Run again."""
    KEYED = "keyed"
    """Send again under the same key."""
    CHECKABLE = "checkable"
    """Ask whether it happened."""
    OPAQUE = "opaque"
    """Nothing: it is in doubt."""


class UndoKind(StrEnum):
    NONE = "none"
    EXACT = "exact"
    """A local change that is put back as it was. Such a tool runs alone by default."""
    WORKSPACE = "workspace"
    """Its changes to the workspace are put back, and nothing else is."""
    DECLARED = "declared"
    """The tool's author says how."""


@dataclass(frozen=True)
class ToolTraits:
    effect_class: EffectClass
    undo: UndoKind = UndoKind.NONE
    undo_class: EffectClass = EffectClass.KEYED
    """The class of the undo, which is an effect too. KEYED means that it is safe to repeat."""
    key_lifetime: float = 24 * 3600
    """Seconds for which a keyed receiver remembers a key."""
    once_for: float | None = None
    """Seconds for which a `once_per` key holds. None is for ever."""
    runs_model_code: bool = False
    """The model writes what runs, so it belongs in the sandbox."""
    always_asks: bool = False
    """Each call is put to a person, whatever `authority` or an earlier answer says."""
    on_crash: str | None = None
    on_undo: str | None = None
    """What `explain` says, of a tool whose class or undo depends on the call."""


@dataclass(frozen=True)
class ToolEnvironment:
    """Where a run's tools work. The same for every call of one agent."""

    settings: Settings
    workspace: Path
    protected: tuple[Path, ...] = ()
    """Files that the model may read and never change: the contract and the scripts it names."""
    sandbox: str = "auto"
    network: bool | tuple[str, ...] = False
    """Nothing, the whole network, or these hosts."""
    search_path: str | None = None
    """The PATH of whoever started the run."""
    inputs: JsonObject = field(default_factory=dict)
    secret_names: tuple[str, ...] = ()
    contract: "Contract | None" = None
    principal: PrincipalId = OWNER
    session_id: SessionId | None = None
    run_id: str = ""
    transcript_id: TranscriptId | None = None
    """Of the agent that makes the call: the run's own, or a sub-agent."""
    store: "Store | None" = None
    skill_folders: Callable[["ToolEnvironment"], list[Path]] = lambda _: []
    """Finds the resolved folders that a sandboxed command may read, even in Perdure's home."""
    protect: tuple[str, ...] = ()
    """The contract's globs."""
    instruction_globs: tuple[str, ...] = ()
    """Set for a command that a stranger's text could be steering. It may not change these."""
    worktree: "Worktree | None" = None
    """The run's own, if it has one. `workspace` is then inside it."""
    file_access: FileAccess = field(default_factory=FileAccess)
    """Set for each command, just before it starts."""

    @property
    def project(self) -> Path:
        """The workspace that the contract names, for plugins and deliveries. Never a worktree."""
        return self.worktree.source if self.worktree else self.workspace

    def require_store(self) -> "Store":
        if self.store is None:
            raise ToolError("This tool works only in a run.")
        return self.store


@dataclass(frozen=True)
class CallAuthor:
    """The agent that made a call, and when."""

    transcript_id: TranscriptId
    step: int
    tools: Collection[str]


@dataclass(frozen=True)
class Invocation:
    tool_env: ToolEnvironment
    arguments: JsonObject
    """As `Tool.parse` returned them."""
    key: str = ""
    """The same on every attempt. An undo has a key of its own."""
    prepared: JsonObject = field(default_factory=dict)
    """What `Tool.prepare` returned. It is stored with the claim, before anything is done."""
    interrupt: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the run is cancelled. A tool that can stop at a known point should."""
    effect_id: EffectId | None = None
    author: CallAuthor | None = None
    """None for a fixed step, an undo and a delivery."""
    needs_approval: bool = False
    """It runs only once a person has seen its warnings and approved this very call."""


@dataclass(frozen=True)
class InvocationResult:
    text: str
    """For the model."""
    receipt: Any = None
    """JSON for the ledger: what an undo needs to know."""
    is_error: bool = False
    """It happened and went badly, like a command that exits with 1."""
    changes: dict[str, str | None] | None = None
    """What `Tool.changes` would return, if the tool has it at hand."""
    images: tuple[Image, ...] = ()
    """For the model. They are not in the ledger, so a result that is recovered has none."""
    seen: dict[str, str | None] = field(default_factory=dict)
    """The files whose content the model now knows, each with its SHA-256. None if it is missing."""
    sessions: tuple[SessionId, ...] = ()
    """The conversations that it quotes."""


@dataclass(frozen=True)
class Facet:
    """One thing that a call does, as text for authority patterns to match.

    A path is given resolved and relative to the workspace. A shell script has a facet for each
    command in it.
    """

    arguments: dict[str, str]
    plain: bool = True
    """False if it can do more than its text shows, so that no pattern may vouch for it."""
    subject: str = "*"
    """The kind of call that a standing approval would cover, such as the program `rm`."""
    destructive: bool = False
    warnings: tuple[str, ...] = ()
    """Why a person must approve it, whatever `authority` says. Each follows "because"."""


class ToolError(Exception):
    """The call certainly did nothing. The message tells the model how to do better."""


class ToolRefused(ToolError, Refusal):
    """A rule forbids the call. The run's record lists it."""


class ToolUnavailable(ToolError):
    """This try was turned away, as by a refused connection or a 429. Another may get through."""


class OutcomeUnknown(Exception):
    """The call may have had its effect: a time-out, say, or a 5xx after sending."""


class Tool(ABC):
    """Subclasses define `parse` and `run`, and the rest where their traits promise it."""

    spec: ToolSpec
    traits: ToolTraits
    trusted = False
    """Its author declares that its results are the owner's own text, and no stranger's."""

    @abstractmethod
    def parse(self, arguments: JsonObject) -> JsonObject:
        """The arguments checked and with defaults filled in. Raises ToolError."""

    @abstractmethod
    async def run(self, call: Invocation) -> InvocationResult:
        """Acts, within `timeout`. Any exception but ToolError leaves the outcome unknown."""

    def unavailable(self, settings: Settings) -> str | None:
        """Why it cannot work on this machine, and the fix. Blocks briefly."""
        return None

    async def current_spec(self, tool_env: ToolEnvironment) -> ToolSpec:
        """For a tool that someone else can change: as it is now. Raises ToolError."""
        return self.spec

    async def let_go(self, tool_env: ToolEnvironment) -> None:
        """Ends what it keeps open for a contract's run, before that is undone or closed."""
        return

    def traits_of(self, call: Invocation) -> ToolTraits:
        """For a tool that can promise more of some calls than `traits` does of all."""
        return self.traits

    def timeout(self, call: Invocation) -> float:
        return 30

    def facets(self, call: Invocation) -> list[Facet]:
        return [Facet({name: as_text(value) for name, value in call.arguments.items()})]

    def once_per(self, call: Invocation) -> str | None:
        """The business key under which this call happens once, across runs."""
        return None

    async def preview(self, call: Invocation) -> str | None:
        """What an approver should see beside the arguments, such as a diff."""
        return None

    async def prepare(self, call: Invocation) -> JsonObject:
        """Gathers what `check` and `undo` will need. Changes nothing that the user can see."""
        return {}

    async def check(self, call: Invocation) -> InvocationResult | None:
        """The result if the call happened, None if it did not. Raises OutcomeUnknown."""
        raise OutcomeUnknown(f"{self.spec.name} has no check.")

    async def changes(self, call: Invocation, receipt: Any) -> dict[str, str | None]:
        """The files that the call changed, each with the text it left, if that can be shown."""
        return {}

    def records(self, call: Invocation, receipt: Any) -> "list[ChangeRecord]":
        """What it changed in the workspace, newest first. Blocks, and raises ToolError."""
        return []

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        """Reverses `call`, under the undo's own `key`. Raises as `run` does.

        The receipt is None when nobody saw the result, as after a person's ruling.
        """
        raise ToolError(f"{self.spec.name} cannot be undone.")
