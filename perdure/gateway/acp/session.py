"""One session, open in an editor. It shows every turn, whoever sent it and whenever."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import acp
from acp import schema

from perdure.client.runs.events import Pending
from perdure.client.runs.views import EffectView
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.conversations import TurnUpdate, check_message
from perdure.client.sessions.slash import COMMANDS, SlashCommand, SlashCommands, SlashReply
from perdure.client.sessions.slash.markup import literal
from perdure.client.sessions.steps import SessionSteps
from perdure.client.sessions.turn_views import TurnView
from perdure.core.errors import AlreadyAnswered, PerdureError, StoredOnly, UsageError
from perdure.core.messages import Message
from perdure.core.states import RunStatus, TurnKind
from perdure.gateway.acp import content, dialogs, presentation
from perdure.gateway.acp.dialogs import Dialogs, Unanswered
from perdure.gateway.acp.presentation import SessionUpdate
from perdure.gateway.acp.updates import UpdateSender
from perdure.sessions.inbox import BusyMode

_log = logging.getLogger(__name__)

_UNSUPPORTED_COMMANDS = ("new", "clear", "resume", "branch", "handoff", "background")
"""These commands switch sessions, and the editor would go on showing this one."""


class _OpenDialog(NamedTuple):
    about: Pending
    dialog: asyncio.Task[None]


class EditorSession:
    def __init__(self, editor: acp.Client, active: ActiveSession, *, has_forms: bool) -> None:
        self.editor, self.active, self.client = editor, active, active.client
        self.conversations, self.session = active.client.conversations, active.require_session()
        self.dialogs = Dialogs(editor, has_forms, self.client, self.session, active.workspace)
        self.registry = SlashCommands(
            [
                *(command for command in COMMANDS if command.name not in _UNSUPPORTED_COMMANDS),
                SlashCommand(
                    "resolve",
                    "happened|did-not-happen",
                    "Resolve an effect in doubt",
                    self._resolve,
                ),
            ]
        )
        self.notices: list[str] = []
        """Shown at the next prompt."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._sending = asyncio.Lock()
        self._changed = asyncio.Event()
        self._updates: UpdateSender | None = None
        self._next_serial = active.first_serial
        """All turns before it have been shown to their end."""
        self._own: set[int] = set()
        """The turns whose message the editor has shown by itself."""
        self._awaited: dict[int, TurnView | None] = {}
        """The turns that a prompt waits for, and how they ended."""
        self._asking: _OpenDialog | None = None
        self._awaits_typed_reply = False
        """The request was shown as text, so the prompt must end for the person to reply."""
        self._has_polled = False
        self._replays_history = False
        self._stops = 0
        self._error: PerdureError | None = None

    async def replay(self) -> None:
        self._replays_history = True
        for step in await SessionSteps(self.client).before(self.session, self._next_serial):
            await self._show(presentation.replay_step(step, self.active.workspace))

    def open(self) -> None:
        """Call this from the request that opens it."""
        request = asyncio.current_task()
        assert request
        self._spawn(self._follow(request))
        self._spawn(self._warm_up())

    async def close(self) -> None:
        """A turn that is under way goes on."""
        self._error = UsageError("The session was closed in this editor.", "Open it again.")
        self._changed.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def prompt(self, blocks: Sequence[content.Block]) -> schema.StopReason:
        stops = self._stops
        await self._until(lambda: self._has_polled)  # The message may answer an earlier question.
        async with self._sending:
            if self._stops > stops:
                return "cancelled"
            before = await self._last_serial()
            try:
                answer = await self._take(blocks)
            finally:  # A message may be stored in spite of an error.
                last = await self._last_serial()
                self._own.update(range(before + 1, last + 1))
            # A command such as /status has its answer at once, also while a turn is under way.
            if waits := not answer.text or last > before:
                self._awaited[last], self._awaits_typed_reply = None, False
        await self._say(answer.text)
        turn = await self._wait_until_shown(last) if waits else None
        if self._stops > stops or (turn and turn.status is RunStatus.CANCELLED):
            return "cancelled"
        if turn and turn.failure:
            raise PerdureError(_failure_text(turn))
        if turn:
            await self._say_later(answer)
        else:
            self._spawn(self._say_later(answer))
        return "end_turn"

    async def cancel(self) -> None:
        self._stops += 1
        async with self._sending:  # A message that is on its way is stopped too.
            with suppress(StoredOnly):
                await self.conversations.stop(self.session)

    async def _take(self, blocks: Sequence[content.Block]) -> SlashReply:
        text, images = await asyncio.to_thread(content.message_of, blocks, self.active.workspace)
        check_message(text, images)
        notices, self.notices = self.notices, []
        await self._show(map(presentation.thought, notices))
        if self.registry.is_command(text):
            if images:
                raise UsageError("A command takes no image.", "Send it with a message.")
            return await self.registry.run(self.active, text)
        if self._asking and dialogs.is_question(self._asking.about):
            if images:
                raise UsageError("An answer is text alone.", "Send the image afterwards.")
            question, dialog = self._asking
            await self.client.approvals.answer(question.id, approved=True, why=text)
            dialog.cancel()
        else:
            await self.active.send(text, images, busy=BusyMode.QUEUE)
        return SlashReply()

    async def _resolve(self, _: ActiveSession, words: str) -> SlashReply:
        happened = dialogs.parse_resolution(words.strip())
        if not (self._asking and isinstance(doubt := self._asking.about, EffectView)):
            raise UsageError("Nothing is in doubt in this session.")
        dialog = self._asking.dialog
        await self.client.effects.resolve(doubt.id, happened=happened, as_of=doubt.tried_at)
        dialog.cancel()
        return SlashReply()

    async def _wait_until_shown(self, serial: int) -> TurnView | None:
        """None if it waits for something that no dialog is open for."""
        try:
            await self._until(lambda: self._next_serial > serial or self._awaits_typed_reply)
            return self._awaited.get(serial)
        finally:
            self._awaited.pop(serial, None)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._error:
                raise self._error
            self._changed.clear()
            await self._changed.wait()

    async def _follow(self, request: asyncio.Task[object]) -> None:
        await asyncio.wait([request])  # An editor drops updates for a session that it has not got.
        listed = map(_advertised, self.registry.commands.values())
        await self._show([schema.AvailableCommandsUpdate(available_commands=list(listed))])
        while True:
            try:
                async for turn_update in self.conversations.follow(self.session, self._next_serial):
                    if turn_update:
                        await self._apply(turn_update)
                    self._has_polled = True
                    self._changed.set()
            except UsageError as error:
                self._error = error
                self._changed.set()
                return
            except ConnectionError:
                return
            except Exception as error:  # The store may be back in a moment.
                _log.warning("Session %s cannot be followed just now: %r", self.session, error)
                self._has_polled = True  # So that a prompt goes on, and reports the trouble.
                self._changed.set()
                await asyncio.sleep(1)

    async def _apply(self, turn_update: TurnUpdate) -> None:
        turn = turn_update.turn
        if self._updates is None or self._updates.turn.id != turn.id:
            async with self._sending:  # Until then it is not known whose message this is.
                self._updates = UpdateSender(self.client, turn, self.active.workspace)
            if turn.status.is_open and not (self._has_polled or self._replays_history):
                await self._show(await self._updates.skip(turn_update))
            elif turn.kind is TurnKind.SAY and turn.serial not in self._own:
                await self._show(presentation.user_messages(Message.user(turn.message)))
        pending = [*turn_update.update.pending.values()]
        if (asked := self._asking) and await self._is_over(asked, pending):
            asked.dialog.cancel()  # That tells the editor to close it.
            self._asking, self._awaits_typed_reply = None, False
            await self._show(self._updates.resume_call(dialogs.call_of(asked.about)))
        async for shown in self._updates.updates_for(turn_update):
            await self._show([shown])
        if pending and not self._asking:
            await self._show(self._updates.introduce(dialogs.call_of(pending[0])))
            self._asking = _OpenDialog(pending[0], self._spawn(self._ask(pending[0])))
        if not turn.status.is_open:
            if turn.serial in self._awaited:
                self._awaited[turn.serial] = turn
            elif turn.failure:
                await self._say(literal(_failure_text(turn)))
            self._own.discard(turn.serial)
            self._next_serial = turn.serial + 1

    async def _ask(self, about: Pending) -> None:
        stops = self._stops
        try:
            await self.dialogs.settle(about)
            return
        except Unanswered:
            pass
        except AlreadyAnswered as error:
            await self._show([presentation.thought(literal(error.cause))])
            return
        except Exception as error:  # Whatever it was, the prompt must not wait for ever.
            await self._show([presentation.thought(literal(str(error)))])
        if self._stops == stops:
            await self._say(f"\n\n{dialogs.as_text(about)}")
            self._awaits_typed_reply = True
            self._changed.set()

    async def _is_over(self, asked: _OpenDialog, pending: list[Pending]) -> bool:
        """Also true if the dialog has ended and it is still pending, so that it is asked again."""
        if asked.about.occasion not in (each.occasion for each in pending):
            return True
        if self._awaits_typed_reply or not asked.dialog.done():
            return False
        async with self._sending:  # The update may be older than the answer, or than a stop.
            approvals, doubts = await self.client.runs.pending(asked.about.run)
        return asked.about.id in (*(each.id for each in approvals), *(each.id for each in doubts))

    async def _warm_up(self) -> None:
        with suppress(PerdureError):  # The first prompt reports it.
            await self.client.dispatch()

    async def _last_serial(self) -> int:
        return (await self.conversations.row(self.session)).turn_count

    async def _say_later(self, answer: SlashReply) -> None:
        while answer.later:
            try:
                answer = await answer.later()
            except PerdureError as error:
                answer = SlashReply(literal(str(error)))
            await self._say(answer.text)

    async def _say(self, text: str) -> None:
        await self._show([presentation.agent_text(f"{text}\n\n")] if text else [])

    async def _show(self, updates: Iterable[SessionUpdate]) -> None:
        for update in updates:
            await self.editor.session_update(self.session, update)

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        def finish(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, ConnectionError):
                _log.error("In session %s: %r", self.session, error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finish)
        return task


def _failure_text(turn: TurnView) -> str:
    assert turn.failure
    return f"The turn {turn.failure.layer.phrase}. {turn.failure.message}"


def _advertised(command: SlashCommand) -> schema.AvailableCommand:
    hint = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.arguments))
    return schema.AvailableCommand(
        name=command.name, description=command.help, input=hint if command.arguments else None
    )
