"""The chat messages that say what a turn waits for, and how it ended."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from perdure.agent.clarify import CLARIFY
from perdure.channels.chat import decisions, quoting
from perdure.channels.chat.decisions import ChatDecision, DecisionKind
from perdure.channels.chat.outbound import Button
from perdure.client.runs.views import ApprovalView, EffectView
from perdure.client.sessions.slash.markup import code, literal
from perdure.client.sessions.turn_views import TurnView
from perdure.core import choices
from perdure.core.labels import last_lines, one_line
from perdure.core.states import RunStatus, TurnKind

_CHOICE = re.compile(r"choice:([0-9a-f]{1,40}):([1-9])")
_COMMAND_LINES = 50


class Card(NamedTuple):
    text: str
    buttons: Sequence[Button] = ()


def request(approval: ApprovalView) -> Card:
    """Everything that is being approved. Nothing is cut short."""
    if approval.tool == CLARIFY:
        return _question(approval)
    parts = f"{code(approval.tool)} **needs your approval**", approval.markdown()
    text, buttons = "\n\n".join(filter(None, parts)), decisions.on_approval(approval.id)
    if not approval.subjects:
        return Card(text, buttons)
    lasting = (
        "You can also approve it for this conversation, or always. "
        f"That covers {code(approval.covered_calls)}."
    )
    return Card(f"{text}\n\n{lasting}", [*buttons, *decisions.on_lasting_approval(approval.id)])


def waiting_for_approver(approval: ApprovalView) -> Card:
    return Card(f"{code(approval.tool)} waits for an answer from {code(approval.approver)}.")


def doubt(effect: EffectView) -> Card:
    parts = (
        f"{code(effect.tool)} **is in doubt.** {literal(effect.reason or '')}",
        quoting.call(effect.arguments, effect.request),
        "Find out whether it happened. If it did not, it is tried again.",
    )
    return Card("\n\n".join(filter(None, parts)), decisions.on_doubt(effect.id))


def chosen(data: str) -> ChatDecision | None:
    found = _CHOICE.fullmatch(data)
    return ChatDecision(DecisionKind.ANSWER, found[1], choice=int(found[2])) if found else None


def ending(turn: TurnView, draft: str) -> str:
    return quoting.with_changed_files(_outcome(turn, draft), turn.changed_files)


def _outcome(turn: TurnView, draft: str) -> str:
    if turn.status is RunStatus.CANCELLED:
        return f"{draft}\n\n*{literal(turn.reason or 'It was stopped.')}*".strip()
    if turn.failure:
        layer = f"The turn {turn.failure.layer.phrase}. "
        return layer * (turn.kind is TurnKind.SAY) + literal(turn.failure.message)
    if turn.kind is not TurnKind.SAY:
        return "\n".join(map(literal, (turn.reply or "Done.").splitlines()))
    if turn.is_command:
        return quoting.block(last_lines(turn.reply or "", _COMMAND_LINES))
    return turn.reply or "*The model's reply was empty.*"


def _question(approval: ApprovalView) -> Card:
    offered = approval.arguments.get("choices", ())
    listed = "\n".join(f"{mark} {literal(choice)}" for mark, choice in choices.labelled(offered))
    buttons = [
        Button(one_line(text, 40) or str(n), f"choice:{approval.id}:{n}")
        for n, text in enumerate(offered, 1)
    ]
    text = f"{approval.arguments['question']}\n\n{listed}".strip()
    return Card(text, [*buttons, *decisions.on_question(approval.id)])
