"""A tool call as the policy checks, the gate and the ledger see it, and its output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.core.errors import Layer
from perdure.core.ids import EffectId, RunId, SessionId, TranscriptId, derived_id
from perdure.core.messages import Image, JsonObject, ToolCall
from perdure.core.states import EffectRole
from perdure.policy.authority import AuthorityLevel, PolicyDecision
from perdure.store.tables import EffectRow, RunRow
from perdure.tools.base import Facet, Invocation, InvocationResult, Tool

OnDone = Callable[[Session, RunRow, EffectRow, InvocationResult], None]


@dataclass(frozen=True)
class Intent:
    """A call, an undo or a delivery that is to be run, with the policy decision on it."""

    id: EffectId
    run_id: RunId
    contract: Contract
    tool: Tool
    call: Invocation
    role: EffectRole = EffectRole.CALL
    decision: PolicyDecision | None = None
    """Set for a call. An undo or a delivery was authorized with the contract itself."""
    verified: bool = False
    """The verifier has passed, so nothing is staged any more."""
    may_resend: bool = True
    undoes: EffectId | None = None
    on_done: OnDone | None = None
    """Runs in the transaction that records the result, which saves the caller a commit."""
    facets: Sequence[Facet] = ()
    """The things that the call does, as the contract's patterns see them."""
    confined: bool = False
    """The call runs the model's code, and does so inside the sandbox."""
    is_memory_tool: bool = False
    """The tool belongs to an external memory provider."""

    @property
    def tool_name(self) -> str:
        return self.tool.spec.name

    @property
    def is_refused(self) -> bool:
        return self.decision is not None and self.decision.level is AuthorityLevel.REFUSE

    @property
    def may_act(self) -> bool:
        """False if the gate is sure to refuse or stage it, so that nothing need be prepared."""
        is_staged = self.decision is not None and self.decision.staged and not self.verified
        return not (self.is_refused or is_staged)

    def require_approval(self, why: str, subjects: tuple[str, ...] = ()) -> "Intent":
        """Returns this intent with `PolicyDecision.require_approval` applied to its decision."""
        assert self.decision
        return replace(self, decision=self.decision.require_approval(why, subjects))

    def call_with(self, prepared: JsonObject) -> Invocation:
        return replace(self.call, prepared=prepared)


@dataclass(frozen=True)
class ToolOutput:
    """What the model is told in answer to one of its calls."""

    call: ToolCall
    text: str
    error: Layer | None = None
    """Set if the call failed. A fixed step, which no model can correct, fails the run with it."""
    is_invalid_call: bool = False
    """The model named no tool that it has, or gave arguments that the tool does not take."""
    is_from_tool: bool = False
    """False if Perdure wrote the text, as for a refusal. Only a tool's text can be untrusted."""
    is_outage: bool = False
    """The call failed because its service was unavailable at every try."""
    is_trusted: bool = False
    """The tool declares its results to be trusted text."""
    images: tuple[Image, ...] = ()
    seen: dict[str, str | None] = field(default_factory=dict)
    sessions: Sequence[SessionId] = ()
    effect: EffectRow | None = None

    @property
    def tool(self) -> str:
        return self.call.name

    @property
    def arguments(self) -> JsonObject:
        return self.effect.arguments if self.effect else self.call.arguments

    @property
    def is_error(self) -> bool:
        return self.error is not None


def call_key(transcript_id: TranscriptId, step: int, index: int) -> EffectId:
    """Returns an effect id from the call's position in the stored reply, which never changes."""
    return EffectId(derived_id(transcript_id, step, index))


def outgoing_key(store_uuid: str, effect_id: EffectId) -> str:
    """The key that the outside world sees. Two stores never send the same one."""
    return derived_id(store_uuid, effect_id) + derived_id(effect_id, store_uuid)
