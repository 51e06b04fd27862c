"""`chat`: sends what is typed, and shows the session's turns, whoever sent them."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rich.text import Text

from perdure import service
from perdure.cli.chat import event_printer, status
from perdure.cli.chat.completion import Completions
from perdure.cli.chat.details import Details
from perdure.cli.chat.event_printer import GAP, EventPrinter
from perdure.cli.chat.markdown import SafeMarkdown
from perdure.cli.chat.questions import Questions
from perdure.cli.chat.screen import Screen
from perdure.cli.local_time import local
from perdure.cli.render.output import plain
from perdure.client import Client
from perdure.client.runs.events import ResultEvent
from perdure.client.sessions import attachments
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.conversations import Conversations, TurnUpdate, check_message
from perdure.client.sessions.slash import COMMANDS, SlashCommand, SlashCommands, SlashReply
from perdure.client.sessions.slash.contract_command import as_typed
from perdure.client.sessions.slash.work_commands import SHELL
from perdure.client.sessions.turn_views import SessionStatus, TurnView
from perdure.core.errors import PerdureError, StoredOnly, UsageError
from perdure.core.ids import SessionId, short
from perdure.core.labels import one_line
from perdure.core.messages import Image
from perdure.core.states import TurnKind
from perdure.registry.built_in import built_in
from perdure.sessions.inbox import BusyMode

_RECAP = 5
_HISTORY = 500
_QUEUED_SHOWN = 3
_OUTPUT_SHOWN = 6
_LONGEST_ACTIVITY = 58
_WORKER_POLL_SECONDS = 2
_REMINDER_POLL_SECONDS = 1
_POLL_SECONDS = 0.02
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_KEYS = (
    "Enter sends, and Alt-Enter or Ctrl-J starts a new line. Tab completes. Up and Ctrl-R recall. "
    "Esc stops the turn, and so does Ctrl-C if there is no input to clear. Ctrl-D leaves, and a "
    "turn goes on. !COMMAND runs a command, and @PATH gives the model a file."
)
_SHELL_LINE = re.compile(r"!(?![!\[])")
"""`![` starts an image in Markdown."""


class Chat:
    def __init__(self, active: ActiveSession) -> None:
        self.active = active
        self.details = Details(active)
        self.registry = SlashCommands(
            [
                *COMMANDS,
                self.details.command,
                SlashCommand("image", "[PATH]", "Attach an image, or remove all", self._image),
                SlashCommand("exit", "", "Leave", self._exit),
            ]
        )
        self.screen = Screen(self, Completions(self.registry, active))
        voice_mode = resolve_name(built_in("voice")["terminal"])
        self.voice = voice_mode(self.client.settings, self.screen, self._spawn)
        self.registry.commands["voice"] = self.voice.command
        self.printer = EventPrinter()
        self.questions = Questions(self.client, self.screen)
        self.images: dict[Path, Image] = {}
        self.fetching = ""
        """What the service downloads before its first start."""
        self._outbox: deque[str | None] = deque()
        """Lines in the order of typing. None stands for Ctrl-C."""
        self._sender: asyncio.Task[None] | None = None
        self._follower: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._followed: SessionId | None = None
        self._queued: list[TurnView] = []
        self._session_status: SessionStatus | None = None
        self._model: str | None = None
        self._stale = asyncio.Event()
        self._is_up = False
        self._no_worker_notice: str | None = None

    async def run(self, typed_ahead: Callable[[], str] = str) -> None:
        for said in await self.conversations.recent_messages(_HISTORY):
            self.screen.history.append_string(as_typed(said))

        early = typed_ahead()

        def start() -> None:
            asyncio.get_running_loop().set_exception_handler(self._on_loop_error)
            self.screen.show(status.banner(self.active))
            self._spawn(self._warm_up())
            self._spawn(self._refresh_status())
            self._spawn(self._watch_workers())
            self._spawn(self._show_reminders())
            self._follow_session(rejoined=True)
            if early:
                self.submit(early)

        try:
            with suppress(EOFError):  # The terminal has gone.
                await self.screen.run(start)
            if self._sender:
                await self._sender
        finally:
            self.questions.drop()
            self.printer = EventPrinter()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._show_resume_hint()

    @property
    def client(self) -> Client:
        """`/handoff` may replace it with that of another profile."""
        return self.active.client

    @property
    def conversations(self) -> Conversations:
        return self.active.conversations

    @property
    def draft(self) -> str:
        return self.printer.draft.text

    def activity(self) -> list[Text]:
        lines, now = [], time.monotonic()
        spinner = (f"{_SPINNER[int(now * 10) % len(_SPINNER)]} ", "cyan")
        if self.printer.turn and self._no_worker_notice:
            lines.append(plain(self._no_worker_notice, "yellow"))
        elif self.printer.turn:
            if output := self.printer.output:
                rows = output.split("\n")[-_OUTPUT_SHOWN:]
                lines += (plain(f"    {row}", "dim") for row in rows)
            hint = f"  {now - self.printer.began:.0f}s · Esc stops"
            doing = one_line(self.printer.doing, _LONGEST_ACTIVITY)
            lines.append(Text.assemble(spinner, plain(doing), (hint, "dim")))
        elif self._outbox:
            doing = "Sending" if self._is_up else self.fetching or "Starting the service"
            lines.append(Text.assemble(spinner, plain(doing)))
        waiting = [
            as_typed(turn.message) if turn.kind is TurnKind.SAY else f"/{turn.kind}"
            for turn in self._queued
        ]
        waiting += [] if self._is_up else filter(None, self._outbox)
        lines += (plain(f"  next: {one_line(text)}", "dim") for text in waiting[:_QUEUED_SHOWN])
        if len(waiting) > _QUEUED_SHOWN:
            lines.append(Text(f"  and {len(waiting) - _QUEUED_SHOWN} more", "dim"))
        lines += self.voice.activity()
        if self.images:
            lines.append(plain(f"Attached: {', '.join(p.name for p in self.images)}", "cyan"))
        return lines

    def status(self, width: int) -> Text:
        return status.line(self._model, self._session_status, self.printer.turn, width)

    def is_command(self, line: str) -> bool:
        return bool(_SHELL_LINE.match(line)) or self.registry.is_command(line)

    def submit(self, line: str | None) -> None:
        self._outbox.append(line)
        self._check_service()
        if self._sender is None or self._sender.done():
            self._sender = self._spawn(self._send_all())

    @property
    def is_busy(self) -> bool:
        return bool(self.printer.turn or self._outbox)

    def interrupt(self) -> None:
        if self.is_busy:
            self.submit(None)
        elif self.images:
            self.images.clear()
        else:
            self.screen.show([Text("Ctrl-D leaves.", "dim")])

    async def _send_all(self) -> None:
        while self._outbox:
            with self._reported():
                if (line := self._outbox[0]) is None:
                    await self.registry.run(self.active, "/stop")
                elif self.is_command(line):
                    await self._command(line)
                else:
                    await self._send_message(line)
            self._outbox.popleft()
            self._follow_session()
            self.screen.refresh()

    async def _send_message(self, line: str) -> None:
        paths, rest = attachments.dropped(line)
        for path in paths:
            with self._reported():
                await self._attach(path)
        if not rest:
            return
        try:
            busy = BusyMode(self.client.settings.config().chat.busy)
            await self.active.send(line, [*self.images.values()], busy=busy)
        except StoredOnly:
            self.images.clear()
            raise
        except PerdureError:
            self.screen.restore_input(line)
            raise
        self.images.clear()

    async def _command(self, line: str) -> None:
        try:
            spelt = f"/{SHELL.name} {line[1:]}" if _SHELL_LINE.match(line) else line
            command, argument = await self.registry.parse(self.active, spelt)
        except UsageError:
            self.screen.show(event_printer.echo(line))
            raise
        if not command.sends_message:
            self.screen.show(event_printer.echo(line))
        answer = await command.run(self.active, argument)
        self._follow_session(rejoined=command.name == "resume")
        if command.name == "clear":
            self.screen.clear()
        self._answer(answer)
        if command.name == "help" and not argument:
            self.screen.show([Text(_KEYS, "dim")])
        self._stale.set()

    def _answer(self, answer: SlashReply) -> None:
        async def show_later() -> None:
            assert answer.later
            try:
                later = await answer.later()
            finally:
                while self.printer.turn and self.printer.turn.id == answer.after:
                    await asyncio.sleep(_POLL_SECONDS)
            self._answer(later)

        if answer.text:
            self.screen.show([GAP, SafeMarkdown(answer.text), GAP])
        if answer.later:
            self._spawn(show_later())

    async def _image(self, active: ActiveSession, typed: str) -> SlashReply:
        if not typed:
            self.images.clear()
            return SlashReply("No image is attached. To attach one: `/image PATH`")
        paths, rest = attachments.dropped(typed)
        for path in [attachments.path_from(typed, active.workspace)] if rest else paths:
            await self._attach(path)
        return SlashReply()

    async def _attach(self, path: Path) -> None:
        image = await asyncio.to_thread(attachments.read_image, path)
        images = self.images | {path: image}
        check_message("", [*images.values()])
        self.images = images

    async def _exit(self, active: ActiveSession, _: str) -> SlashReply:
        self.screen.close()
        return SlashReply()

    def _follow_session(self, *, rejoined: bool = False) -> None:
        if self.active.session == self._followed:
            return
        if self._follower:
            self._follower.cancel()
        self.questions.drop()
        self.printer, self._queued, self._session_status = EventPrinter(), [], None
        self._followed = session = self.active.session
        self._follower = self._spawn(self._follow(session, rejoined)) if session else None

    async def _follow(self, session: SessionId, rejoined: bool) -> None:
        serial, said = self.active.first_serial, None
        if rejoined:
            title = (await self.conversations.row(session)).title
            self.screen.show([GAP, plain(f"Session {short(session)}: {title}", "dim")])
            for turn in await self.conversations.before(session, serial, _RECAP):
                self.screen.show(event_printer.recap(turn))
        while True:
            try:
                async for turn_update in self.conversations.follow(session, serial):
                    if turn_update:
                        serial, said = (
                            turn_update.turn.serial + (not turn_update.turn.status.is_open),
                            None,
                        )
                        self._apply(turn_update, await self.details.of(turn_update))
            except UsageError:
                self.questions.drop()
                self.printer = EventPrinter()
                raise
            except Exception as error:  # The store may be back in a moment.
                if str(error) != said:
                    self.screen.show(event_printer.error_lines(error))
                said = str(error)
                await asyncio.sleep(1)

    def _apply(self, turn_update: TurnUpdate, details: dict[int, list[Text]]) -> None:
        self._queued = turn_update.queued if turn_update.turn.status.is_open else []
        self.questions.close_if_answered(turn_update.update)
        self.screen.show(self.printer.render(turn_update, details))
        self.questions.ask(turn_update.update)
        self.voice.on_turn(turn_update.turn)
        has_grown = any(isinstance(event, ResultEvent) for event in turn_update.update.events)
        if has_grown or not turn_update.turn.status.is_open:
            self._stale.set()
        if turn_update.update.events or not turn_update.turn.status.is_open:
            self.screen.refresh()
        if not self._is_up:
            self._check_service()

    def _check_service(self) -> None:
        found = service.status(settings := self.client.settings)
        self._is_up = found.is_running_or_supervised or not service.starts_by_itself(settings)

    async def _watch_workers(self) -> None:
        while True:
            await asyncio.sleep(_WORKER_POLL_SECONDS)
            with suppress(PerdureError):
                turn = self.printer.turn
                self._no_worker_notice = (
                    await self.client.runs.no_worker_notice(turn.id) if turn else None
                )

    async def _show_reminders(self) -> None:
        while True:
            with suppress(PerdureError):
                for item in await self.client.inbox.take_reminders():
                    heading = f"Reminder for {local(item.created_at):%a %H:%M}: "
                    line = Text.assemble((heading, "bold yellow"), plain(item.report or ""))
                    self.screen.show([GAP, line, GAP])
            await asyncio.sleep(_REMINDER_POLL_SECONDS)

    async def _warm_up(self) -> None:
        await self.client.dispatch()
        self._check_service()

    async def _refresh_status(self) -> None:
        """Runs as a task of its own, because it reads the whole history."""
        while True:
            self._stale.clear()
            began = time.monotonic()
            with suppress(PerdureError):
                session_status = await self.active.session_status()
                if session_status is None or session_status.session == self.active.session:
                    self._session_status = session_status
                own = session_status.model if session_status else self.active.model
                self._model = own or self.client.settings.config().model
                self.screen.refresh()
            await asyncio.sleep(2 * (time.monotonic() - began))
            await self._stale.wait()

    async def _show_resume_hint(self) -> None:
        if session := self.active.session:
            with suppress(PerdureError, OSError):
                row = await self.conversations.row(session)
                is_busy = await self.conversations.current_serial(session) <= row.turn_count
                how = f"{self.client.command_line} chat --resume {short(session)}"
                hint = "The turn goes on. To rejoin it" if is_busy else "To go on"
                self.screen.show([GAP, plain(f"{hint}: {how}", "dim")])

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        def finish(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                with self._reported():
                    task.result()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finish)
        return task

    @contextmanager
    def _reported(self) -> Iterator[None]:
        """Shows any error, so that none ends the chat."""
        try:
            yield
        except Exception as error:
            self.screen.show([GAP, *event_printer.error_lines(error), GAP])

    def _on_loop_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            self.screen.show(event_printer.error_lines(error))
