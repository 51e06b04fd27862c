"""Takes a conversation that `/handoff` sent to an account. Taking it again has no new effect."""

from collections.abc import Sequence
from pathlib import Path

from sqlmodel import Session

from perdure.channels.chat.channel import locate
from perdure.client import Client
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.handoff import HANDOFF
from perdure.client.sessions.remote_user import RemoteUser
from perdure.client.sessions.slash.markup import literal
from perdure.core.errors import NotFound
from perdure.core.ids import RunId, derived_id, short
from perdure.gateway.chat import commands
from perdure.gateway.chat.sender import ChatSender
from perdure.store import posts, received
from perdure.store.tables import SessionRow, TurnRow
from perdure.store.tables.pairings import (
    ChatBindingRow,
    InboundMessageRow,
    PairingRow,
    PendingReplyRow,
)


async def take(
    host: Client, sender: ChatSender, pairing: PairingRow, row: InboundMessageRow
) -> None:
    """Says so in the account's direct chat, binds that chat, and records the row as handled."""
    # Not the chat in which it was paired, which others may have joined since.
    address = await locate(sender.outbox, pairing.account)
    remote = RemoteUser(pairing, row.key, address.chat, None, is_direct=True)
    client = host.acting_as(pairing.principal, pairing.profile)
    active = ActiveSession(client, Path(pairing.workspace), remote=remote)
    try:
        await active.join(row.body[HANDOFF]["session"])
        session = await active.conversations.row(active.require_session())
    except NotFound:  # It was deleted meanwhile.
        return await host.store.write(received.finish, row.key)
    before = (await host.store.read(_binding, remote, None)).session_id
    notice = (
        f"Your conversation goes on here: {literal(session.title) or short(session.id)}\n\n"
        "Reply to continue it. To give it back: `/handoff terminal`"
    )
    if before and before != session.id:
        notice += f"\n\nTo return to what was here before: `/resume {short(before)}`"
    await sender.say(address, commands.with_prefix(notice, sender.command_prefix), row.key)
    return await host.store.write(_bind, remote, session, row.body[HANDOFF]["turns"])


def _bind(db: Session, remote: RemoteUser, session: SessionRow, turns: Sequence[RunId]) -> None:
    pairing = remote.pairing
    notice = posts.parts(db, posts.id_of(pairing.channel, remote.chat, remote.key)).values()
    # A reply by e-mail, or in a thread, is in a thread that has the notice's id.
    for thread in {None, *(part.message_id for part in notice)}:
        binding = _binding(db, remote, thread)
        binding.session_id, binding.about, binding.rejects = session.id, None, None
        binding.model, binding.tools_off = session.model, session.tools_off
        received.finish(db, remote.key, binding)
    if db.get(PairingRow, pairing.id) is None:
        return
    for run_id in turns:
        turn = db.get(TurnRow, run_id)
        # One that came from a chat is answered there.
        if turn and not turn.pairing and not db.get(PendingReplyRow, run_id):
            db.add(remote.pending_reply(turn))


def _binding(db: Session, remote: RemoteUser, thread: str | None) -> ChatBindingRow:
    pairing = remote.pairing
    binding_id = derived_id(pairing.id, remote.chat, thread)
    new = ChatBindingRow(id=binding_id, pairing=pairing.id, principal=pairing.principal)
    return db.get(ChatBindingRow, binding_id) or new
