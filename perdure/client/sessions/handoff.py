"""Moves a conversation to one of the person's own paired accounts, or to another profile."""

import asyncio
from collections.abc import Sequence

from sqlmodel import Session, col, update

from perdure.client.sessions import chat_contract
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.remote_user import RemoteUser
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import SessionId, derived_id, random_id
from perdure.store import pairings, received, sessions
from perdure.store.tables import SessionRow
from perdure.store.tables.pairings import (
    ChannelLeaseRow,
    ChatBindingRow,
    InboundMessageRow,
    PairingRow,
)

HANDOFF = "handoff"
"""The key, in an inbound message's body, of the session and open turns that are handed over."""


async def accounts(active: ActiveSession) -> dict[str, PairingRow]:
    """The person's other accounts, by `SERVICE`, or by `SERVICE:ACCOUNT` where it has several."""
    own = await active.client.store.read(pairings.of_principal, active.client.principal)
    others = [each for each in own if _may_reach(active.remote, each)]
    channels = [each.channel for each in others]
    return {
        each.channel + f":{each.account}" * (channels.count(each.channel) > 1): each
        for each in others
    }


async def to_account(active: ActiveSession, pairing: PairingRow) -> bool:
    """Queues the handoff with that account's messages. Returns whether its channel is connected."""
    session_id, remote = active.require_session(), active.remote
    key = derived_id(remote.key, HANDOFF) if remote else random_id()
    await active.client.dispatch()

    def queue(db: Session) -> bool:
        session = sessions.lock(db, session_id)
        if not received.has(db, key):
            pairings.hold(db, pairing.id)
            turns = [turn.run_id for turn in sessions.open_turns(db, session_id)]
            _require_may_take(pairing, session, turns)
            _leave_other_chats(db, session_id, remote)
            db.add(_message(key, pairing, session_id, turns))
        lease = db.get(ChannelLeaseRow, pairing.channel)
        return bool(lease and lease.is_connected)

    is_connected = await active.client.store.write(queue)
    active.leave()
    return is_connected


async def to_terminal(active: ActiveSession) -> None:
    """Takes the session out of every chat, and makes it its folder's latest."""
    session_id = active.require_session()

    def release(db: Session) -> None:
        sessions.lock(db, session_id).updated_at = now()
        _leave_other_chats(db, session_id, active.remote)

    await active.client.store.write(release)
    active.leave()


async def to_profile(active: ActiveSession, profile: str) -> None:
    """Goes on in a branch under that profile. The session itself stays in its own."""
    if active.remote and not active.remote.may_change_profile:
        raise UsageError("This account stays in the profile that it was paired with.")
    if profile == active.client.settings.profile:
        raise UsageError(f"This conversation is in the profile `{profile}` already.")
    there = ActiveSession(active.client, active.workspace, remote=active.remote)
    there.use_profile(profile)
    there.conversations.usable_model(None)
    settings, principal = there.client.settings, there.client.principal
    await asyncio.to_thread(chat_contract.tools_of, settings, principal, there.workspace)
    if active.session:
        new = await active.conversations.branch(active.session, there.client.settings.profile)
    else:
        new = await there.conversations.create(there.workspace, tools_off=active.tools_off)
    active.use_profile(profile)
    await active.join(new)


def _may_reach(sender: RemoteUser | None, target: PairingRow) -> bool:
    """A confined account must not lead a conversation to one that has more tools."""
    if sender is None:
        return True
    tools = sender.pairing.tools
    is_no_wider = tools is None or (target.tools is not None and {*target.tools} <= {*tools})
    return target.id != sender.pairing.id and is_no_wider


def _require_may_take(pairing: PairingRow, session: SessionRow, turns: Sequence[str]) -> None:
    there = RemoteUser(pairing, "", pairing.chat, None, is_direct=True)
    if session.is_deleted:
        raise UsageError("This session is being deleted.", "Start a new one.")
    if session.profile != pairing.profile and not there.may_change_profile:
        raise UsageError(
            f"That account works only in the profile `{pairing.profile}`.",
            f"First send: /handoff profile {pairing.profile}",
        )
    if not there.may_open(session):
        raise UsageError(
            "That account is confined to its workspace, and this conversation works elsewhere.",
            "To change that, revoke its pairing and approve it again with --all-tools.",
        )
    if turns and there.is_confined:
        raise UsageError(
            "A turn is under way, and may have tools that that account has not.",
            "Wait for it, or end it with /stop.",
        )


def _leave_other_chats(db: Session, session_id: SessionId, remote: RemoteUser | None) -> None:
    """The sender's own chat leaves once its message is recorded as handled, and not before."""
    own = derived_id(remote.pairing.id, remote.chat, remote.thread) if remote else ""
    others = col(ChatBindingRow.session_id) == session_id, col(ChatBindingRow.id) != own
    db.exec(update(ChatBindingRow).where(*others).values(session_id=None, about=None))


def _message(
    key: str, pairing: PairingRow, session_id: SessionId, turns: Sequence[str]
) -> InboundMessageRow:
    return InboundMessageRow(
        key=key,
        channel=pairing.channel,
        pairing=pairing.id,
        principal=pairing.principal,
        body={
            "id": key,
            "address": {"chat": pairing.chat},
            "sender": pairing.account,
            "sender_name": pairing.name,
            HANDOFF: {"session": session_id, "turns": [*turns]},
        },
    )
