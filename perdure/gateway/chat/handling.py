"""What one message of a paired account means. After a crash it means the same, and counts once."""

import asyncio
from datetime import datetime, timedelta
from pathlib import Path

from sqlmodel import Session

from perdure.channels.chat import decisions
from perdure.channels.chat.base import Incoming
from perdure.channels.chat.decisions import Decision, Verb
from perdure.client import Client
from perdure.client.remote import Remote
from perdure.client.seat import Seat
from perdure.client.slash import Answer
from perdure.client.slash.markup import code
from perdure.client.views import ApprovalView
from perdure.context.clarify import CLARIFY
from perdure.core.clock import now
from perdure.core.errors import NotFound, StoredOnly, UsageError
from perdure.core.ids import RunId, derived_id, short
from perdure.core.marking import as_data
from perdure.gateway.chat import cards, commands, deciding, files, trouble
from perdure.gateway.chat.voice import Voice
from perdure.sessions.inbox import Busy
from perdure.store import posts, received, sessions
from perdure.store.tables import Run
from perdure.store.tables.pairings import Pairing, Received, Spot
from perdure.store.tables.posts import Post

LONGEST_TEXT = 100_000
"""Characters."""
REASON_WITHIN = timedelta(minutes=15)
CONFIRMED_WITHIN = timedelta(seconds=20)

_LONGEST_REPORT = 20_000
_CONFIRMATION_POLL = 0.1
_BARE_ANSWERS = {"y", "yes", "ok", "approve", "n", "no", "deny"}


class Handling:
    def __init__(
        self,
        host: Client,
        voice: Voice,
        tasks: asyncio.TaskGroup,
        pairing: Pairing,
        row: Received,
        message: Incoming,
    ) -> None:
        self.client = host.acting_as(pairing.principal, pairing.profile)
        self.voice, self.tasks, self.row, self.message = voice, tasks, row, message
        chat, thread = message.address.chat, message.address.thread
        self.remote = Remote(pairing, row.key, chat, thread, message.is_direct)
        self.seat = Seat(self.client, Path(pairing.workspace), remote=self.remote)
        spot_id = derived_id(pairing.id, chat, thread)
        self.spot = Spot(id=spot_id, pairing=pairing.id, principal=pairing.principal)

    async def run(self) -> Spot | None:
        """Returns where the person stands now, unless they are in no talk with the bot here."""
        while (surroundings := await self.client.store.read(self._surroundings)) is None:
            await asyncio.sleep(_CONFIRMATION_POLL)
        known, is_reply, about = surroundings
        message, self.spot = self.message, known or self.spot
        in_our_thread = known and message.address.thread
        is_meant = message.is_direct or message.mentions_bot or is_reply or in_our_thread
        is_decision = message.pressed or commands.is_decision(message.text)
        if not (is_meant or is_decision):
            return None
        try:
            await self._sit_down()
            told = await self._act(about)
        except StoredOnly:  # If it counted as failed, the person would send it a second time.
            told = "That is stored. The service is down, so it takes effect once that is back."
        except UsageError as error:
            told = commands.with_sign(trouble.worded(error, self.client.settings), self.voice.sign)
        if told:
            await self.voice.say(message.address, told, self.row.key)
        seat, spot = self.seat, self.spot
        if is_decision and not (known or spot.rejects):
            return None  # Or all that they go on to write in this thread would be for the bot.
        spot.session_id, spot.model = seat.session, seat.model
        spot.tools_off = sorted(seat.tools_off)
        return spot

    def _surroundings(self, db: Session) -> tuple[Spot | None, bool, RunId | None] | None:
        """The spot, whether it replies to the bot, and the job's run that that post was about.

        None while that is not known: a reply can come before its post's id is stored.
        """
        chat, since = self.message.address.chat, now() - CONFIRMED_WITHIN
        # Before the post is looked for, or one that is confirmed in between would be missed.
        may_be_early = self.message.replies_to and posts.has_unconfirmed(
            db, self.voice.name, chat, since, self.row.created_at
        )
        post = self._post(db)
        if may_be_early and not post:
            return None
        run = db.get(Run, post.run_id) if post and post.run_id else None
        about = run.id if run and not run.session_id else None
        return db.get(Spot, self.spot.id), post is not None, about

    def _post(self, db: Session) -> Post | None:
        """The bot's message that this replies to, or whose button was pressed."""
        to, chat = self.message.replies_to, self.message.address.chat
        return posts.with_message(db, self.voice.name, chat, to) if to else None

    def _rejects(self, db: Session) -> RunId | None:
        """The run whose rejection waits for its reason. A reply may have opened a thread."""
        above = derived_id(self.spot.pairing, self.message.address.chat, None)
        for spot in (self.spot, db.get(Spot, above) if self.message.replies_to else None):
            if spot and spot.rejects and self.row.created_at - spot.updated_at < REASON_WITHIN:
                run = db.get(Run, spot.rejects)
                # If somebody else has judged it since, the reason is met with that news.
                return run.id if run and run.verdict_by != self.client.principal else None
        return None

    async def _sit_down(self) -> None:
        seat, spot = self.seat, self.spot
        seat.model, seat.tools_off, seat.session = spot.model, {*spot.tools_off}, spot.session_id
        # Without its folder, a profile would fall back on the home's wider settings.
        self.client.settings.require_profile()
        if seat.session:
            try:
                await seat.join(seat.session)
                if (await seat.talk.row(seat.session)).is_deleted:
                    seat.leave()
            except NotFound:
                seat.leave()

    async def _act(self, about: RunId | None) -> str:
        message, spot = self.message, self.spot
        text, rejects = message.text.strip(), await self.client.store.read(self._rejects)
        spot.rejects = None
        if len(message.text) > LONGEST_TEXT:
            limit = f"A message may have {LONGEST_TEXT:,} characters."
            raise UsageError(limit, "Send the text as a file.")
        if message.pressed:
            pressed = cards.chosen(message.pressed) or decisions.from_button(message.pressed)
            return await self._decide(pressed) if pressed else ""
        if typed := decisions.from_text(text):
            return await self._decide(typed)
        if line := commands.line_of(text):
            return await self._command(line)
        if rejects and text and about in (None, rejects):
            return await self._take_as(Decision(Verb.REJECT, rejects, text))
        if not (text or message.attachments):
            return "I can read text, images and files, and this message has none."
        if about and about != spot.about and (report := await self._report(about)):
            self.seat.leave()
            try:
                await self._send(report)
            except StoredOnly:
                spot.about = about
                raise
            spot.about = about
            return ""
        if not message.attachments and (asked := await self._asked()):
            if asked.tool == CLARIFY:
                await self._take_as(Decision(Verb.ANSWER, asked.id, text))
                return ""
            # It may have been typed before the call was shown, and must not interrupt either.
            if text.lower().rstrip(".!") in _BARE_ANSWERS:
                ways = (Decision(verb, asked.id) for verb in (Verb.APPROVE, Verb.DENY))
                return (
                    f"To answer, send {' or '.join(code(d.command(self.voice.name)) for d in ways)}"
                )
        await self._send()
        return ""

    async def _decide(self, decision: Decision) -> str:
        if decision.verb is Verb.REJECT and not decision.text:
            self.spot.rejects = (await deciding.unjudged(self.client, decision.id)).id
            how = code(decision.command(self.voice.name))
            return f"Why is it rejected? The next run is told. Reply to this, or send {how}"
        return await deciding.decide(self.client, decision, self.voice.name, await self._as_of())

    async def _as_of(self) -> datetime | None:
        """When what it answers was sent. A button whose send was never confirmed has no age."""
        post = await self.client.store.read(self._post)
        if self.message.pressed:
            return post.claimed_at if post else None
        # Not where there are buttons: on Slack, all of a thread replies to its first message.
        is_answer = not self.voice.adapter.abilities.buttons
        return post.claimed_at if post and is_answer else self.row.created_at

    async def _take_as(self, decision: Decision) -> str:
        # Handled again as plain text, it would find nothing waiting, and start a turn.
        body = self.row.body | {"text": f"/{decision.verb} {decision.id} {decision.text}"}
        await self.client.store.write(received.rewrite, self.row.key, body)
        return await deciding.decide(self.client, decision, self.voice.name, self.row.created_at)

    async def _command(self, line: str) -> str:
        before = self.seat.session
        answer = await commands.registry_for(self.remote).run(self.seat, line)
        if self.seat.session != before:
            self.spot.about = None
        if answer.later:
            self.tasks.create_task(self._tell_later(answer))
        return commands.with_sign(answer.text, self.voice.sign)

    async def _tell_later(self, answer: Answer) -> None:
        assert answer.later
        try:
            told = (await answer.later()).text
        except Exception as error:
            told = trouble.worded(error, self.client.settings)
        await self.voice.say(self.message.address, told, f"{self.row.key} later")

    async def _send(self, *context: str) -> None:
        adapter, attached = self.voice.adapter, self.message.attachments
        images, paths = await files.take(adapter, attached, self.seat.workspace, self.row.key)
        notes = [f"[Attached, in the workspace: {path}]" for path in paths]
        text = "\n\n".join(filter(None, [self.message.text, *notes, *context]))
        # Who cannot see that a turn is under way, as by e-mail, does not mean to interrupt it.
        is_live = adapter.abilities.typing or adapter.abilities.edits
        busy = Busy(self.client.settings.config().chat.busy) if is_live else Busy.QUEUE
        await self.seat.send(text, images, busy=busy)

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

    async def _asked(self) -> ApprovalView | None:
        """What this session's turn waits for this person to answer."""
        store, session = self.client.store, self.seat.session
        # A message that is a turn already is no answer to a question that came after it.
        own = derived_id(session, self.row.key, 0)
        if not session or await store.read(lambda db: db.get(Run, own) is not None):
            return None
        for turn in (await store.read(sessions.open_turns, session))[:1]:
            approvals, _ = await self.client.runs.owed(turn.run_id)
            return next((each for each in approvals if each.may_answer), None)
        return None
