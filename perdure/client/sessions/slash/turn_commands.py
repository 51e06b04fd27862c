"""Commands that start, steer, end and take back turns."""

from functools import partial

from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash.base import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import literal
from perdure.client.sessions.turn_views import TurnView
from perdure.core.ids import short
from perdure.core.labels import one_line
from perdure.core.states import RunStatus
from perdure.sessions.inbox import BusyMode


async def _retry(active: ActiveSession, _: str) -> SlashReply:
    await active.conversations.retry(active.require_session())
    return SlashReply()


async def _undo(active: ActiveSession, _: str) -> SlashReply:
    await active.conversations.undo(active.require_session())
    return SlashReply()


async def _compress(active: ActiveSession, focus: str) -> SlashReply:
    await active.conversations.compress(active.require_session(), focus)
    return SlashReply()


async def _send(busy: BusyMode, active: ActiveSession, text: str) -> SlashReply:
    await active.send(text, busy=busy)
    return SlashReply()


async def _stop(active: ActiveSession, _: str) -> SlashReply:
    stopped = await active.conversations.stop(active.session) if active.session else 0
    return SlashReply("" if stopped else "There is nothing to stop.")


async def _background(active: ActiveSession, text: str) -> SlashReply:
    turn = await active.fresh().send(text, busy=BusyMode.QUEUE)
    answer = f"It runs in session `{short(turn.session)}`, and reports here."
    is_told = active.remote and active.remote.is_sent_replies
    return SlashReply(answer, None if is_told else partial(_report, active, turn))


async def _report(active: ActiveSession, turn: TurnView) -> SlashReply:
    conversations = active.conversations
    # A waiting turn is reported once, and not at each poll.
    turn = await (
        conversations.outcome if turn.status is RunStatus.WAITING else conversations.wait
    )(turn)
    name = f"**Background** `{short(turn.session)}` ({literal(one_line(turn.message, 40))})"
    if turn.status is RunStatus.WAITING:
        answer = f"{name} waits for you. To answer: `/resume {short(turn.session)}`"
        return SlashReply(answer, partial(_report, active, turn))
    if turn.session == active.session:
        return SlashReply()
    if turn.status.is_bad:
        return SlashReply(f"{name} did not finish. {literal(turn.reason or '')}")
    return SlashReply(f"{name} is done:\n\n{turn.reply or ''}")


COMMANDS = (
    SlashCommand("retry", "", "Undo the last turn, and send it again", _retry),
    SlashCommand("undo", "", "Take back the last turn and its changes", _undo),
    SlashCommand("compress", "[FOCUS]", "Summarise the history to free context", _compress),
    SlashCommand(
        "steer",
        "TEXT",
        "Add to the running turn",
        partial(_send, BusyMode.STEER),
        sends_message=True,
    ),
    SlashCommand(
        "queue", "TEXT", "Send after this turn", partial(_send, BusyMode.QUEUE), sends_message=True
    ),
    SlashCommand("stop", "", "End the turn, and drop what is queued", _stop),
    SlashCommand("background", "TEXT", "Run it in a session of its own", _background),
)
