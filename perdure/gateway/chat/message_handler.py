"""Handles one message of a paired account. Handling it again after a crash has no new effect."""

import asyncio
from datetime import datetime, timedelta
from pathlib import Path

from sqlmodel import Session

from perdure.agent.clarify import CLARIFY
from perdure.channels.chat import decisions
from perdure.channels.chat.base import InboundMessage
from perdure.channels.chat.decisions import ChatDecision, DecisionKind
from perdure.client import Client
from perdure.client.sessions.active_session import ActiveSession, is_yes_or_no
from perdure.client.sessions.remote_user import RemoteUser
from perdure.client.sessions.slash import SlashReply
from perdure.client.sessions.slash.markup import code
from perdure.core.clock import now
from perdure.core.data_markers import as_data
from perdure.core.errors import NotFound, StoredOnly, UsageError
from perdure.core.ids import RunId, derived_id, short
from perdure.gateway.chat import backoff, cards, commands, decision_handler, files, quotes, voice
from perdure.gateway.chat.sender import ChatSender
from perdure.sessions.inbox import BusyMode
from perdure.store import posts, received
from perdure.store.tables import RunRow
from perdure.store.tables.pairings import ChatBindingRow, InboundMessageRow, PairingRow
from perdure.store.tables.posts import PostRow

LONGEST_TEXT = 100_000
"""In characters."""
REASON_WITHIN = timedelta(minutes=15)
CONFIRMED_WITHIN = timedelta(seconds=20)

_LONGEST_REPORT = 20_000
_CONFIRMATION_POLL = 0.1


class MessageHandler:
    def __init__(
        self,
        host: Client,
        sender: ChatSender,
        tasks: asyncio.TaskGroup,
        pairing: PairingRow,
        row: InboundMessageRow,
        message: InboundMessage,
    ) -> None:
        client = host.acting_as(pairing.principal, pairing.profile)
        self.sender, self.tasks, self.row, self.message = sender, tasks, row, message
        chat, thread = message.address.chat, message.address.thread
        self.remote = RemoteUser(pairing, row.key, chat, thread, message.is_direct)
        self.active = ActiveSession(client, Path(pairing.workspace), remote=self.remote)
        self.heard = voice.Transcripts()
        binding_id = derived_id(pairing.id, chat, thread)
        self.binding = ChatBindingRow(
            id=binding_id, pairing=pairing.id, principal=pairing.principal
        )

    @property
    def client(self) -> Client:
        """It has the session's profile, which after `/handoff` may not be the pairing's."""
        return self.active.client

    async def run(self) -> ChatBindingRow | None:
        """Returns the updated binding, or None if the person has no conversation here."""
        while (context := await self.client.store.read(self._read_context)) is None:
            await asyncio.sleep(_CONFIRMATION_POLL)
        known, is_reply, about = context
        message, self.binding = self.message, known or self.binding
        in_our_thread = known and message.address.thread
        is_for_bot = message.is_direct or message.mentions_bot or is_reply or in_our_thread
        is_decision = message.pressed or commands.is_decision(message.text)
        if not (is_for_bot or is_decision):
            return None
        try:
            await self._restore_session()
            answer = await self._act(about)
        except StoredOnly:  # If it counted as failed, the person would send it a second time.
            answer = "That is stored. The service is down, so it takes effect once that is back."
        except UsageError as error:
            answer = commands.with_prefix(
                backoff.describe_error(error, self.client.settings), self.sender.command_prefix
            )
        if answer:
            await self.sender.say(message.address, answer, self.row.key)
        active, binding = self.active, self.binding
        if is_decision and not (known or binding.rejects):
            return None  # A binding would send all their later messages here to the bot.
        binding.session_id, binding.model = active.session, active.model
        binding.tools_off, binding.speaks = sorted(active.tools_off), active.speaks
        return binding

    def _read_context(self, db: Session) -> tuple[ChatBindingRow | None, bool, RunId | None] | None:
        """The binding, whether the message replies to the bot, and the run of that post.

        None while that is not known: a reply can come before its post's id is stored.
        """
        chat, since = self.message.address.chat, now() - CONFIRMED_WITHIN
        # Before the post is looked for, or one that is confirmed in between would be missed.
        may_be_early = self.message.replies_to and posts.has_unconfirmed(
            db, self.sender.name, chat, since, self.row.created_at
        )
        post = self._post(db)
        if may_be_early and not post:
            return None
        run = db.get(RunRow, post.run_id) if post and post.run_id else None
        about = run.id if run and not run.session_id else None
        return db.get(ChatBindingRow, self.binding.id), post is not None, about

    def _post(self, db: Session) -> PostRow | None:
        """The bot's message that this replies to, or whose button was pressed."""
        to, chat = self.message.replies_to, self.message.address.chat
        return posts.with_message(db, self.sender.name, chat, to) if to else None

    def _answers_this_conversation(self, db: Session) -> bool:
        """Whether the model wrote the post that this replies to, in this conversation."""
        post = self._post(db)
        run = db.get(RunRow, post.run_id) if post and post.run_id else None
        return bool(run and run.session_id and run.session_id == self.active.session)

    def _rejects(self, db: Session) -> RunId | None:
        """The run whose rejection waits for its reason. A reply may have opened a thread."""
        above = derived_id(self.binding.pairing, self.message.address.chat, None)
        for binding in (
            self.binding,
            db.get(ChatBindingRow, above) if self.message.replies_to else None,
        ):
            if (
                binding
                and binding.rejects
                and self.row.created_at - binding.updated_at < REASON_WITHIN
            ):
                run = db.get(RunRow, binding.rejects)
                # If somebody else has judged it since, the person is told so.
                return run.id if run and run.verdict_by != self.client.principal else None
        return None

    async def _restore_session(self) -> None:
        active, binding = self.active, self.binding
        active.model, active.tools_off, active.session = (
            binding.model,
            {*binding.tools_off},
            binding.session_id,
        )
        active.speaks = binding.speaks
        # Without its folder, a profile would fall back on the home's wider settings.
        self.client.settings.require_profile()
        if active.session:
            try:
                await active.join(active.session)
                if (await active.conversations.row(active.session)).is_deleted:
                    active.leave()
            except NotFound:
                active.leave()

    async def _act(self, about: RunId | None) -> str:
        message, binding = self.message, self.binding
        text, rejects = message.text.strip(), await self.client.store.read(self._rejects)
        binding.rejects = None
        if len(message.text) > LONGEST_TEXT:
            limit = f"A message may have {LONGEST_TEXT:,} characters."
            raise UsageError(limit, "Send the text as a file.")
        if message.pressed:
            pressed = cards.chosen(message.pressed) or decisions.from_button(message.pressed)
            return await self._decide(pressed) if pressed else ""
        if typed := decisions.from_text(text):
            return await self._decide(typed)
        if line := commands.line_of(text, await commands.skills_for(text, self.active)):
            return await self._command(line)
        if rejects and text and about in (None, rejects):
            return await self._treat_as(ChatDecision(DecisionKind.REJECT, rejects, text))
        if not (text or message.attachments or message.quotes):
            return "I can read text, images and files, and this message has none."
        # Only now, so that nothing above can take a transcript for a command or a decision.
        answer = await self._listen(rejects if about in (None, rejects) else None)
        if answer is not None:
            return answer
        if about and about != binding.about and (report := await self._report(about)):
            self.active.leave()
            try:
                await self._send(report)
            except StoredOnly:
                binding.about = about
                raise
            binding.about = about
            return ""
        if (
            text
            and not message.attachments
            and (asked := await self.active.waits_for(self.row.key))
        ):
            if asked.tool == CLARIFY:
                await self._treat_as(ChatDecision(DecisionKind.ANSWER, asked.id, text))
                return ""
            # It may have been typed before the call was shown, and must not interrupt either.
            if is_yes_or_no(text):
                ways = (
                    ChatDecision(verb, asked.id)
                    for verb in (DecisionKind.APPROVE, DecisionKind.DENY)
                )
                replies = (code(way.command(self.sender.name)) for way in ways)
                return f"To answer, send {' or '.join(replies)}"
        await self._send()
        return ""

    async def _listen(self, rejects: RunId | None) -> str | None:
        """Transcribes any audio. Returns the answer, or None if the message is to start a turn."""
        self.binding.rejects = rejects  # A voice note that fails must not end the wait either.
        self.heard = await voice.transcribe(self.client, self.sender, self.row, self.message)
        if self.heard.own and rejects:
            return "A voice note cannot reject a result. Type the reason."
        self.binding.rejects = None
        if not (self.heard.own and (asked := await self.active.waits_for(self.row.key))):
            return None
        if asked.tool == CLARIFY:
            spoken = " ".join([self.message.text, *self.heard.own]).strip()
            await self._treat_as(ChatDecision(DecisionKind.ANSWER, asked.id, spoken))
            return ""
        # As a message, it would stop the turn that waits.
        verbs = DecisionKind.APPROVE, DecisionKind.DENY
        ways = (code(ChatDecision(verb, asked.id).command(self.sender.name)) for verb in verbs)
        return f"A call waits, and a voice note cannot answer it. First send {' or '.join(ways)}"

    async def _decide(self, decision: ChatDecision) -> str:
        if decision.verb is DecisionKind.REJECT and not decision.text:
            self.binding.rejects = (
                await decision_handler.awaiting_verdict(self.client, decision.id)
            ).id
            how = code(decision.command(self.sender.name))
            return f"Why is it rejected? The next run is told. Reply to this, or send {how}"
        return await decision_handler.decide(
            self.client, decision, self.sender.name, await self._as_of()
        )

    async def _as_of(self) -> datetime | None:
        """When the post that this answers was sent. None for a button of an unconfirmed post."""
        post = await self.client.store.read(self._post)
        if self.message.pressed:
            return post.claimed_at if post else None
        # Not where there are buttons: on Slack, all of a thread replies to its first message.
        is_answer = not self.sender.adapter.abilities.buttons
        return post.claimed_at if post and is_answer else self.row.created_at

    async def _treat_as(self, decision: ChatDecision) -> str:
        # Handled again as plain text, it would find nothing waiting, and start a turn.
        body = self.row.body | {"text": f"/{decision.verb} {decision.id} {decision.text}"}
        await self.client.store.write(received.rewrite, self.row.key, body)
        return await decision_handler.decide(
            self.client, decision, self.sender.name, self.row.created_at
        )

    async def _command(self, line: str) -> str:
        before = self.active.session
        answer = await commands.registry_for(self.remote).run(self.active, line)
        if self.active.session != before:
            self.binding.about = None
        if answer.later:
            self.tasks.create_task(self._send_later(answer))
        return commands.with_prefix(answer.text, self.sender.command_prefix)

    async def _send_later(self, answer: SlashReply) -> None:
        assert answer.later
        try:
            text = (await answer.later()).text
        except Exception as error:
            text = backoff.describe_error(error, self.client.settings)
        await self.sender.say(self.message.address, text, f"{self.row.key} later")

    async def _send(self, *context: str) -> None:
        adapter = self.sender.adapter
        attached = [each for each in self.message.attachments if not each.is_own_voice]
        images, notes = await files.take(adapter, attached, self.active.workspace, self.row.key)
        # A report that is given whole needs no quote.
        quoted = [each for each in self.message.quotes if not (context and each.is_from_bot)]
        is_own = bool(quoted) and await self.client.store.read(self._answers_this_conversation)
        notes += quotes.for_model(quoted, answers_this_conversation=is_own)
        text = "\n\n".join(
            filter(None, [self.message.text, *self.heard.for_model(), *notes, *context])
        )
        # A sender who cannot see that a turn is running, as by e-mail, does not interrupt it.
        is_live = adapter.abilities.typing or adapter.abilities.edits
        busy = BusyMode(self.client.settings.config().chat.busy) if is_live else BusyMode.QUEUE
        await self.active.send(text, images, busy=busy)

    async def _report(self, run_id: RunId) -> str | None:
        """What the inbox would show this person of the run, if anything."""
        try:
            item = await self.client.inbox.open(run_id)
        except UsageError:
            return None
        facts = (
            f"[This replies to what the job `{item.contract}` sent about its run {short(item.id)} "
            f"of {item.created_at:%Y-%m-%d %H:%M} UTC. Its status: {item.status}.]"
        )
        sent = "\n\n".join(filter(None, [item.report, *item.notices]))
        return f"{facts}\n{as_data('report', sent[:_LONGEST_REPORT])}"
