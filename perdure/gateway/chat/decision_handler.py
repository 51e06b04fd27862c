"""Approvals, resolutions and verdicts from a chat. The client acts as the sender's principal."""

from datetime import datetime

from perdure.agent.clarify import CLARIFY
from perdure.channels.chat import decisions
from perdure.channels.chat.decisions import ChatDecision, DecisionKind
from perdure.client import Client
from perdure.client.results.inbox import InboxItem
from perdure.client.sessions.slash.markup import code, literal
from perdure.core.errors import NotFound, UsageError
from perdure.core.ids import short
from perdure.core.states import ApprovalScope, EffectRole, EffectState, Verdict
from perdure.effects import rulings
from perdure.effects.ledger import TriedAgain, last_ruling

_NOT_YOURS = "That is not yours to decide, or no longer waits for an answer."
_SCOPES = {
    DecisionKind.APPROVE: ApprovalScope.ONCE,
    DecisionKind.APPROVE_SESSION: ApprovalScope.SESSION,
    DecisionKind.APPROVE_ALWAYS: ApprovalScope.ALWAYS,
}
_TAKE_NO_TEXT = (*_SCOPES, DecisionKind.HAPPENED, DecisionKind.DID_NOT_HAPPEN)


async def decide(
    client: Client, decision: ChatDecision, channel: str, as_of: datetime | None
) -> str:
    """Returns what to tell the person. Raises UsageError.

    `as_of` is when the message that it answers was sent, or else when it came. None if unknown.
    """
    if decision.verb not in _TAKE_NO_TEXT or not decision.text:
        return await _decide(client, decision, channel, as_of)
    if not decision.text_is_below:  # It may be a condition, such as "but only half".
        raise UsageError(
            "Nothing was decided, because the words after the id would reach nobody.",
            f"Send {code(decision.command(channel))} alone.",
        )
    answer = await _decide(client, decision, channel, as_of)
    return f"{answer} The rest of your message was not passed on."


async def _decide(
    client: Client, decision: ChatDecision, channel: str, as_of: datetime | None
) -> str:
    try:
        match decision.verb:
            case DecisionKind.HAPPENED | DecisionKind.DID_NOT_HAPPEN:
                return await _resolve(client, decision, channel, as_of)
            case DecisionKind.ACCEPT | DecisionKind.REJECT:
                return await _give_verdict(client, decision)
            case _:
                return await _approve(client, decision)
    except NotFound:
        raise UsageError(_NOT_YOURS) from None
    except UsageError as error:  # Its fix is a command for the terminal.
        raise UsageError(error.cause) from None


async def awaiting_verdict(client: Client, prefix: str) -> InboxItem:
    try:
        item = await client.inbox.open(prefix)
    except NotFound:
        raise UsageError(_NOT_YOURS) from None
    if item.verdict:
        raise UsageError(item.who_came_first)
    return item


async def _approve(client: Client, decision: ChatDecision) -> str:
    asked, text = await client.approvals.get(decision.id), decision.text
    if decision.choice:
        offered = asked.arguments["choices"] if asked.tool == CLARIFY else ()
        if decision.choice > len(offered):
            raise UsageError("There is no such choice.")
        text = offered[decision.choice - 1]
    if scope := _SCOPES.get(decision.verb):
        given = await client.approvals.approve(asked.id, scope=scope)
    else:
        given = await client.approvals.answer(
            asked.id, approved=decision.verb is DecisionKind.ANSWER, why=text
        )
    if given.tool == CLARIFY:
        done = "The question goes unanswered." if given.is_denied else "Answered."
    elif scope is ApprovalScope.SESSION:
        done = f"Approved {code(given.covered_calls)} for this conversation."
    elif scope is ApprovalScope.ALWAYS:
        done = f"Approved {code(given.covered_calls)} from now on. To take it back, see "
        done += f"{code('perdure grants list')}."
    else:
        done = f"{'Denied' if given.is_denied else 'Approved'} {code(given.tool)}."
    return " ".join([done, *map(literal, given.remarks)])


async def _resolve(
    client: Client, decision: ChatDecision, channel: str, as_of: datetime | None
) -> str:
    effect = await client.store.read(rulings.find, client.principal, decision.id)
    if effect.state is not EffectState.IN_DOUBT:
        if effect.ruled_by:
            raise UsageError(f"That no longer waits for an answer. {last_ruling(effect)}.")
        raise UsageError(_NOT_YOURS)
    happened = decision.verb is DecisionKind.HAPPENED
    _, ways = decisions.offer(decisions.on_doubt(effect.id), channel, can_press=False)
    if as_of is None:
        return f"That button may be about an earlier try of {code(effect.tool)}. {ways}"
    try:
        await client.effects.resolve(effect.id, happened=happened, as_of=as_of)
    except TriedAgain:
        late = f"{code(effect.tool)} was tried after the message that you answered was sent."
        return f"{late} Find out anew, and answer this one. {ways}"
    what = "the undo of " * (effect.role is EffectRole.UNDO) + code(effect.tool)
    return f"Noted that {what} {'happened' if happened else 'did not happen'}."


async def _give_verdict(client: Client, decision: ChatDecision) -> str:
    item = await awaiting_verdict(client, decision.id)
    verdict = Verdict.ACCEPTED if decision.verb is DecisionKind.ACCEPT else Verdict.REJECTED
    item = await client.inbox.answer(item.id, verdict, decision.text, seen=item.verdict_stamp)
    done = f"{verdict.capitalize()} run {code(short(item.id))} of {code(item.contract)}."
    return f"{done} {literal(item.who_used_it)}".strip()
