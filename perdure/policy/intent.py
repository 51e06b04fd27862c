"""An effect that someone wants, with all that the gate and the ledger need to know about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.core.ids import EffectId, RunId, TranscriptId, derived_id
from perdure.core.messages import JsonObject
from perdure.core.states import EffectRole
from perdure.policy.authority import AuthorityLevel, PolicyDecision
from perdure.store.tables import EffectRow, RunRow
from perdure.tools.base import Invocation, InvocationResult, Tool

OnDone = Callable[[Session, RunRow, EffectRow, InvocationResult], None]


@dataclass(frozen=True)
class Intent:
    id: EffectId
    run_id: RunId
    contract: Contract
    tool: Tool
    call: Invocation
    role: EffectRole = EffectRole.CALL
    decision: PolicyDecision | None = None
    """A call has one. An undo or a delivery was authorised with the contract itself."""
    verified: bool = False
    """The verifier has passed, so nothing is staged any more."""
    may_resend: bool = True
    undoes: EffectId | None = None
    on_done: OnDone | None = None
    """Runs in the transaction that records a result, which saves its caller another."""

    @property
    def may_act(self) -> bool:
        """False if the gate is sure to refuse or stage it, so that nothing need be prepared."""
        if self.decision is None:
            return True
        return self.decision.level is not AuthorityLevel.REFUSE and (
            self.verified or not self.decision.staged
        )

    def call_with(self, prepared: JsonObject) -> Invocation:
        return replace(self.call, prepared=prepared)


def call_key(transcript_id: TranscriptId, step: int, index: int) -> EffectId:
    """From a call's place in the stored reply, which no retry and no reset can change."""
    return EffectId(derived_id(transcript_id, step, index))


def outgoing_key(store_uuid: str, effect_id: EffectId) -> str:
    """The key that the outside world sees. Two stores never send the same one."""
    return derived_id(store_uuid, effect_id) + derived_id(effect_id, store_uuid)
