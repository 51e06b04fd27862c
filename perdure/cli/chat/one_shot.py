"""`ask`: one message. Standard output gets the reply, and a terminal's standard error the rest."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from rich.console import Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from perdure.cli import process
from perdure.cli.chat import event_printer
from perdure.cli.chat.event_printer import GAP, EventPrinter
from perdure.cli.chat.markdown import SafeMarkdown
from perdure.cli.chat.questions import Questions
from perdure.cli.render import run_log
from perdure.cli.render.output import err, out, plain, print_json
from perdure.cli.terminal_input import read_line
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.conversations import TurnUpdate
from perdure.client.sessions.turn_views import TurnView
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.core.messages import Image
from perdure.core.states import RunStatus

_DRAFT_LINES = 12
_WORKER_POLL_SECONDS = 2


async def ask(
    active: ActiveSession, text: str, images: Sequence[Image], *, typed: str, as_json: bool
) -> int:
    """Returns the exit code. `typed` is the text without what was piped in."""
    if active.client.conversations.usable_model(active.model).scripted:
        err.print(Text(f"The model is {run_log.SCRIPTED}.", "yellow"))
    sent = await active.send(text, images, inputs=await active.files_in(typed))
    turn = await _Waiter(active, sent).wait()
    if as_json:
        print_json(turn)
    elif turn.reply and out.is_terminal:
        out.print(SafeMarkdown(turn.reply), soft_wrap=False)
    elif turn.reply:
        print(plain(turn.reply).plain)
    run_log.show(event_printer.failure_lines(turn), err)
    if not as_json:
        sys.stdout.flush()
        run_log.show(run_log.changed_files(turn.changed_files), err)
    if turn.status.is_open:
        how = f"{active.client.command_line} chat --resume {short(turn.session)}"
        err.print(plain(f"The turn goes on waiting. To rejoin it: {how}"))
    return 3 if turn.status.is_open else 1 if turn.status.is_bad else 0


class _Waiter:
    def __init__(self, active: ActiveSession, turn: TurnView) -> None:
        self.active, self.client, self.turn = active, active.client, turn
        self.printer = EventPrinter(whole=False)
        self.questions = Questions(self.client, self)
        self._keyboard = _keyboard()
        self._live = Live(console=err, transient=True, redirect_stdout=False)
        self._spinner = Spinner("dots", style="cyan")
        self._is_reading = False
        self._ctrl_c = asyncio.Event()

    async def wait(self) -> TurnView:
        """Until the turn has ended, or someone who is not here must answer first."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._ctrl_c.set)
        worker_check = asyncio.create_task(self._warn_if_no_worker())
        turns = self.client.conversations.follow(self.turn.session, self.active.first_serial)
        try:
            async for turn_update in turns:
                if self._ctrl_c.is_set():
                    self._ctrl_c.clear()
                    loop.remove_signal_handler(signal.SIGINT)
                    self.questions.drop()
                    await self.client.dispatch()
                    with suppress(UsageError):  # It has just ended.
                        await self.client.runs.cancel(self.turn.id)
                    if turn_update and turn_update.turn.id != self.turn.id:
                        return replace(self.turn, status=RunStatus.CANCELLED)
                elif turn_update and self._apply(turn_update):
                    break
            return self.turn
        finally:
            worker_check.cancel()
            self.questions.drop()
            self._live.stop()

    def show(self, lines: Iterable[RenderableType]) -> None:
        for each in lines if err.is_terminal else ():
            if each is not GAP:
                err.print(Group(each), soft_wrap=False)

    async def read(self, prompt: str) -> str:
        assert self._keyboard is not None
        self._live.stop()
        self._is_reading = True
        try:
            return await read_line(self._keyboard, err, Text(prompt, "bold yellow"))
        except EOFError:
            self._keyboard = None  # After Ctrl-D there is nobody to ask.
            err.print()
            raise asyncio.CancelledError from None
        finally:
            self._is_reading = False

    def _apply(self, turn_update: TurnUpdate) -> bool:
        """Returns whether the wait is over."""
        update, is_own = turn_update.update, turn_update.turn.id == self.turn.id
        self.questions.close_if_answered(update)
        lines = list(self.printer.render(turn_update))
        if is_own:
            self.turn = turn_update.turn
            self.show(lines)
            if not turn_update.turn.status.is_open:
                return True
        if self._keyboard is not None:
            self.questions.ask(update)
        elif update.approvals or update.doubts:
            self._live.stop()
            if not is_own:
                err.print("The message is queued behind a turn that waits for an answer.")
            run_log.show(run_log.how_to_answer(update.approvals, update.doubts), err)
            self.turn = replace(self.turn, status=RunStatus.WAITING)
            return True
        if err.is_terminal and not self._is_reading:
            self._draw(self.printer.doing if is_own else "Queued behind another turn", is_own)
        return False

    def _draw(self, doing: str, with_draft: bool) -> None:
        draft = self.printer.draft.text[-4000:] if with_draft else ""
        rows = plain(draft, "dim").wrap(err, err.width)[-_DRAFT_LINES:] if draft else []
        self._spinner.update(text=plain(doing))
        self._live.update(Group(*rows, self._spinner))
        self._live.start()

    async def _warn_if_no_worker(self) -> None:
        while not (notice := await self.client.runs.no_worker_notice(self.turn.id)):
            await asyncio.sleep(_WORKER_POLL_SECONDS)
        err.print(plain(notice))


def _keyboard() -> int | None:
    """The terminal to ask on, also when standard input is a pipe."""
    with suppress(OSError):
        if err.is_terminal and sys.stdin and sys.stdin.isatty():
            return sys.stdin.fileno()
        if err.is_terminal and process.started.is_in_foreground(terminal := sys.stderr.fileno()):
            return os.open(os.ttyname(terminal), os.O_RDONLY | os.O_NOCTTY)
    return None
