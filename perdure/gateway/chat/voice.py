"""Voice notes in a chat service: transcribes those that arrive, and sends replies as speech."""

from dataclasses import dataclass, field
from functools import partial

from sqlmodel import Session

from perdure.channels.chat.base import ChatAddress, InboundMessage
from perdure.channels.chat.outbox import PostOwner
from perdure.client import Client
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import code, literal
from perdure.client.sessions.speech import is_switched_on, reply_to_speak, speech_for
from perdure.client.sessions.turn_views import turn_view
from perdure.core.data_markers import as_data
from perdure.core.errors import UsageError
from perdure.core.ids import ProfileId, derived_id
from perdure.core.labels import one_line
from perdure.gateway.chat import backoff, files
from perdure.gateway.chat.sender import ChatSender
from perdure.policy.provenance.messages import SPOKEN
from perdure.store import received
from perdure.store.tables import RunRow
from perdure.store.tables.pairings import (
    ChatBindingRow,
    InboundMessageRow,
    PendingReplyRow,
)

_LONGEST_SHOWN = 3000


@dataclass
class Transcripts:
    own: list[str] = field(default_factory=list)
    """Of the voice notes that the sender recorded."""
    others: list[str] = field(default_factory=list)
    """Of any other audio, marked as untrusted."""

    def for_model(self) -> list[str]:
        return [*(f"{text}\n\n{SPOKEN}" for text in self.own), *self.others]


async def transcribe(
    client: Client, sender: ChatSender, row: InboundMessageRow, message: InboundMessage
) -> Transcripts:
    """Shows each transcript. It is stored first, so that a retry gives the model the same text."""

    async def say(text: str, step: object) -> None:
        await sender.say(message.address, text, f"{row.key} audio {step}")

    found = Transcripts()
    if len(message.attachments) > files.MOST_FILES:  # `files.take` refuses the message.
        return found
    for number, each in enumerate(message.attachments):
        if not (each.is_own_voice or each.media_type.startswith("audio/")):
            continue
        stored_as, name = f"transcript {number}", files.safe_name(each.name)
        if stored_as not in row.body:
            audio = await files.download(sender.adapter, each)
            try:
                text = await speech_for(client.settings).transcribe(
                    audio, partial(say, step="wait")
                )
            except UsageError as error:
                if each.is_own_voice:
                    raise
                why = backoff.describe_error(error, client.settings)
                await say(f"{code(name)} is passed on as a file. {why}", f"{number} failed")
                continue
            row.body = row.body | {stored_as: text}
            await client.store.write(received.rewrite, row.key, row.body)
        text = row.body[stored_as]
        source = "" if each.is_own_voice else f" in {code(name)}"
        await say(f"Heard{source}: {literal(one_line(text, _LONGEST_SHOWN))}", number)
        if each.is_own_voice:
            found.own.append(text)
        else:
            found.others.append(as_data(f"transcript of {name}", text))
    return found


async def speak_reply(client: Client, sender: ChatSender, pending: PendingReplyRow) -> None:
    """Follows the written reply, in a chat that has `/voice` on."""
    if not (wanted := await client.store.read(_to_speak, pending)):
        return
    profile, reply = wanted
    address, key = ChatAddress(pending.chat, pending.thread), f"spoken {pending.run_id}"
    say = partial(sender.say, address, about=PostOwner(pending.principal, pending.run_id))
    settings = client.settings.for_profile(profile)
    try:
        note = await speech_for(settings).speak(reply, partial(say, key=f"{key} wait"))
    except UsageError as error:
        await say(backoff.describe_error(error, settings), key)
    else:
        if note:
            await say("", key, files=[note])


def _to_speak(db: Session, pending: PendingReplyRow) -> tuple[ProfileId, str] | None:
    binding = db.get(ChatBindingRow, derived_id(pending.pairing, pending.chat, pending.thread))
    if not (binding and binding.speaks and (run := db.get(RunRow, pending.run_id))):
        return None
    reply = reply_to_speak(turn_view(db, run.id))
    return (run.profile, reply) if reply else None


async def _switch(active: ActiveSession, word: str) -> SlashReply:
    if is_on := is_switched_on(word, was_on=active.speaks):
        speech_for(active.client.settings).require_speaking()
    active.speaks = is_on
    return SlashReply("Replies are also spoken." if is_on else "Replies are no longer spoken.")


COMMAND = SlashCommand("voice", "[on|off]", "Also get replies as voice notes", _switch)
