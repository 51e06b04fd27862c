"""An approval or an effect in doubt, as a card shows it."""

import json
from dataclasses import dataclass

from perdure.agent.clarify import CLARIFY
from perdure.client.results.inbox import EffectInDoubt
from perdure.client.runs.views import ApprovalView
from perdure.core.clock import now
from perdure.core.messages import JsonObject
from perdure.core.states import ApprovalState

_CHARACTERS_IN_A_LIST = 1500
_LINES_IN_A_LIST = 30


@dataclass(frozen=True)
class ApprovalCard:
    approval: ApprovalView

    @property
    def is_question(self) -> bool:
        return self.approval.tool == CLARIFY

    @property
    def state(self) -> ApprovalState:
        """The row says `expired` only after a worker has checked it."""
        is_late = self.approval.state is ApprovalState.PENDING and self.approval.expires_at <= now()
        return ApprovalState.EXPIRED if is_late else self.approval.state

    @property
    def is_long(self) -> bool:
        return _is_long(self.approval.other_arguments, self.approval.preview or "")


@dataclass(frozen=True)
class DoubtCard:
    doubt: EffectInDoubt

    @property
    def is_long(self) -> bool:
        return _is_long(self.doubt.effect.arguments, self.doubt.effect.request or "")


def _is_long(arguments: JsonObject, preview: str) -> bool:
    """A list only names such a call, with no button, so that none is answered half read."""
    values = (v if isinstance(v, str) else json.dumps(v, indent=2) for v in arguments.values())
    text = "\n".join((*values, preview))
    return len(text) > _CHARACTERS_IN_A_LIST or text.count("\n") > _LINES_IN_A_LIST
