"""The `Tool` base class, and the types that describe a call and its result to the effect ledger."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.config import personal_accounts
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

FIRST_READ = "first_read"
"""The key, in a call's `prepared`, of what `Tool.read_first` returned: an action's `before`."""

LARGEST_VALUE = 5_000_000
"""The most characters of a result that is taken as data. A longer one may have been cut."""
TOO_LARGE_FOR_A_VALUE = "The result is over the limit of 5 MB, so it would not be whole."


class EffectClass(StrEnum):
    """What a retry may do when it finds that an earlier attempt never reported back."""

    READ = "read"
    """The call changes nothing, so it is run again."""
    KEYED = "keyed"
    """The call is sent again under the same idempotency key."""
    CHECKABLE = "checkable"
    """The tool's check is asked whether the call happened."""
    OPAQUE = "opaque"
    """Nothing can be retried safely, so the effect is in doubt."""


class UndoKind(StrEnum):
    NONE = "none"
    EXACT = "exact"
    """The call makes a local change that undo reverses exactly. By default it needs no approval."""
    WORKSPACE = "workspace"
    """Undo reverses the call's changes to the workspace, and nothing else."""
    DECLARED = "declared"
    """The tool's author supplies the undo."""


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
    """Whether the tool runs code that the model wrote, which belongs in the sandbox."""
    always_asks: bool = False
    """Whether every call needs a person's approval, whatever `authority` or a grant says."""
    after_verify: bool = False
    """Whether every call waits for the verifier, whoever else must allow it."""
    reads_first: bool = False
    """Whether the answer of `Tool.read_first` must be in the ledger before a call is run."""
    runs_alone: bool = False
    """Whether a call needs no approval unless `authority` lists the tool, or its facets warn."""
    also_ruled_as: str | None = None
    """Another tool whose entries in `authority` can make a call stricter, as it does the same."""
    on_crash: str | None = None
    on_undo: str | None = None
    """The texts that `explain` shows for a tool whose effect class or undo depends on the call."""


@dataclass(frozen=True)
class ToolEnvironment:
    """The workspace, settings and limits that tools work with.

    It is the same for every call of one agent.
    """

    settings: Settings
    workspace: Path
    protected: tuple[Path, ...] = ()
    """Files that the model may read and never change: the contract and the scripts it names."""
    sandbox: str = "auto"
    network: bool | tuple[str, ...] = False
    """False allows no network, True allows all of it, and a tuple allows only those hosts."""
    search_path: str | None = None
    """The PATH of whoever started the run."""
    inputs: JsonObject = field(default_factory=dict)
    item_values: JsonObject = field(default_factory=dict)
    """In the run of one item of `for_each`, this has the item under `item`."""
    secret_names: tuple[str, ...] = ()
    contract: "Contract | None" = None
    principal: PrincipalId = OWNER
    session_id: SessionId | None = None
    run_id: str = ""
    transcript_id: TranscriptId | None = None
    """The transcript of the agent that makes the call: the run's main agent or a sub-agent."""
    store: "Store | None" = None
    skill_folders: Callable[["ToolEnvironment"], list[Path]] = lambda _: []
    """Finds the resolved folders that a sandboxed command may read, even in Perdure's home."""
    protect: tuple[str, ...] = ()
    """The globs under the contract's `protect`."""
    instruction_globs: tuple[str, ...] = ()
    """Globs of instruction files that a command may not change.

    They are set when untrusted text could have influenced the command.
    """
    has_untrusted_data: bool = False
    """Whether this is a fixed step's command, into which data that is not trusted was filled."""
    worktree: "Worktree | None" = None
    """The run's git worktree, if it has one. `workspace` is then inside it."""
    file_access: FileAccess = field(default_factory=FileAccess)
    """What a command may do with sensitive files. It is set just before each command starts."""

    @property
    def project(self) -> Path:
        """The workspace that the contract names, for plugins and deliveries. Never a worktree."""
        return self.worktree.source if self.worktree else self.workspace

    def secret(self, name: str) -> str | None:
        """None if it is not set, or not for this principal. This does blocking I/O."""
        is_withheld = personal_accounts.why_withheld(self.settings, self.principal, name)
        return None if is_withheld else self.settings.get(name)

    def secrets(self) -> dict[str, str]:
        """What `secret` finds of those that the contract names."""
        return {name: value for name in self.secret_names if (value := self.secret(name))}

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
    """The arguments as `Tool.parse` returned them."""
    key: str = ""
    """The idempotency key, which is the same on every attempt. An undo has its own key."""
    prepared: JsonObject = field(default_factory=dict)
    """What `Tool.prepare` returned. It is stored with the claim, before anything is done."""
    interrupt: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the run is cancelled. A tool that can stop at a known point should."""
    effect_id: EffectId | None = None
    author: CallAuthor | None = None
    """The agent that made the call. None for a fixed step, an undo and a delivery."""
    needs_approval: bool = False
    """Whether the call runs only after a person has seen its warnings and approved it."""
    as_value: bool = False
    """Whether a source or a later step takes the result as data.

    Its text is then the output alone, with no page breaks and no remarks for a model.
    """


@dataclass(frozen=True)
class InvocationResult:
    text: str
    """The text that the model receives."""
    receipt: Any = None
    """JSON for the ledger: what an undo needs to know."""
    is_error: bool = False
    """Whether the call ran and reported a failure, like a command that exits with 1."""
    changes: dict[str, str | None] | None = None
    """What `Tool.changes` would return, if the tool already knows it."""
    images: tuple[Image, ...] = ()
    """Images for the model. The ledger does not store them, so a recovered result has none."""
    seen: dict[str, str | None] = field(default_factory=dict)
    """The files whose content the model now knows, each with its SHA-256. None if it is missing."""
    sessions: tuple[SessionId, ...] = ()
    """The conversations that the result quotes."""


@dataclass(frozen=True)
class Facet:
    """One thing that a call does, as text for authority patterns to match.

    A path is given resolved and relative to the workspace. A shell script has a facet for each
    command in it.
    """

    arguments: dict[str, str]
    plain: bool = True
    """False if the call can do more than its text shows, so that no pattern may allow it."""
    subject: str = "*"
    """The kind of call that a lasting approval would cover, such as the program `rm`."""
    destructive: bool = False
    warnings: tuple[str, ...] = ()
    """Why a person must approve the call, whatever `authority` says.

    Each is a clause that follows "because".
    """


class ToolError(Exception):
    """The call certainly did nothing. The message tells the model how to do better."""


class ToolRefused(ToolError, Refusal):
    """A rule forbids the call. The refusal is listed in the run's audit log."""


class ToolUnavailable(ToolError):
    """This attempt was rejected, as by a refused connection or a 429. A retry may succeed."""

    retry_after: float = 0
    """The seconds for which the receiver has asked to be left alone."""


class OutcomeUnknown(Exception):
    """The call may have had its effect: a time-out, say, or a 5xx after sending."""


class Tool(ABC):
    """Something that a run can call.

    Subclasses define `parse` and `run`, and the other methods where their traits promise them.
    """

    spec: ToolSpec
    traits: ToolTraits
    toolsets: tuple[str, ...] = ()
    """The toolsets that a built-in tool is in. A toolset exists once a tool names it."""
    trusted = False
    """Whether the tool's author declares its results to be the owner's own, trusted text."""

    @abstractmethod
    def parse(self, arguments: JsonObject) -> JsonObject:
        """Returns the validated arguments with defaults filled in. Raises ToolError."""

    @abstractmethod
    async def run(self, call: Invocation) -> InvocationResult:
        """Performs the call within `timeout`.

        Any exception but ToolError leaves the outcome unknown.
        """

    def unavailable(self, settings: Settings) -> str | None:
        """Returns why the tool cannot work on this machine, and the fix.

        This does brief blocking I/O.
        """
        return None

    async def current_spec(self, tool_env: ToolEnvironment) -> ToolSpec:
        """Returns the up-to-date spec of a tool that someone else can change. Raises ToolError."""
        return self.spec

    async def close_resources(self, tool_env: ToolEnvironment) -> None:
        """Closes what the tool keeps open for a run, before the run is undone or ended."""
        return

    def traits_of(self, call: Invocation) -> ToolTraits:
        """Returns one call's traits, which may promise more than `traits` does for all calls."""
        return self.traits

    def timeout(self, call: Invocation) -> float:
        return 30

    def facets(self, call: Invocation) -> list[Facet]:
        return [Facet({name: as_text(value) for name, value in call.arguments.items()})]

    def once_per(self, call: Invocation) -> str | None:
        """Returns the business key under which this call happens once, across runs."""
        return None

    async def preview(self, call: Invocation) -> str | None:
        """Returns what an approver should see beside the arguments, such as a diff."""
        return None

    async def prepare(self, call: Invocation) -> JsonObject:
        """Gathers what `check` and `undo` will need. Changes nothing that the user can see."""
        return {}

    async def read_first(self, call: Invocation) -> Any:
        """Reads what is there, once the call is allowed. Raises ToolError.

        Every later step finds the JSON that it returned under `FIRST_READ` in `call.prepared`.
        """
        return None

    async def check(self, call: Invocation) -> InvocationResult | None:
        """Returns the result if the call happened, and None if it did not.

        Raises OutcomeUnknown.
        """
        raise OutcomeUnknown(f"{self.spec.name} has no check.")

    async def clean_up(self, call: Invocation) -> None:
        """Removes what an attempt left that its check shows not to have happened.

        Raises ToolError.
        """
        return

    async def changes(self, call: Invocation, receipt: Any) -> dict[str, str | None]:
        """Returns the files that the call changed, each with its new text if that can be shown."""
        return {}

    def records(self, call: Invocation, receipt: Any) -> "list[ChangeRecord]":
        """Returns the records of the call's changes to the workspace, newest first.

        This does blocking I/O. Raises ToolError.
        """
        return []

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        """Reverses `call`, under the undo's own `key`. Raises as `run` does.

        The receipt is None when nobody saw the result, as after a person's ruling.
        """
        raise ToolError(f"{self.spec.name} cannot be undone.")
