"""Follows a run live, asks the person at the terminal when it needs one, and says how it ended."""

import asyncio
import signal
import sys
import time
from collections.abc import Container, Iterable
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from perdure.agent.clarify import CLARIFY
from perdure.cli.render import run_log
from perdure.cli.render.output import err, out, plain, print_json
from perdure.cli.terminal_input import read_line
from perdure.client import Client
from perdure.client.runs.drafts import Draft
from perdure.client.runs.events import DraftEvent, Pending, ReplyEvent, RunUpdate
from perdure.client.runs.views import ApprovalView, EffectView, RunView
from perdure.core.errors import StoredOnly, UsageError
from perdure.core.ids import short
from perdure.core.states import RunStatus

_DRAFT_LINES = 12
_WORKER_POLL_SECONDS = 2
_INTERRUPTED = 130


def exit_code(run: RunView) -> int:
    if run.status is RunStatus.WAITING:
        return 3
    if run.status.is_bad:
        return 1
    undelivered = any(sent.state in ("failed", "may_have_been_sent") for sent in run.delivery)
    return 4 if undelivered else 0


async def watch(client: Client, run: RunView, *, as_json: bool) -> int:
    """Returns the exit code. With `as_json`, progress goes to a terminal's standard error."""
    console = out if not as_json else err if err.is_terminal else Console(quiet=True)
    watcher = _Watcher(client, run, console)
    watcher.show(run_log.heading(run))
    interrupted = await watcher.follow()
    run = await client.runs.open(run.id)
    if run.status.is_open:
        watcher.show([Text(f"The run goes on. To follow it: perdure runs watch {short(run.id)}")])
    else:
        watcher.show(run_log.remaining_effects(run))
        watcher.show(run_log.ending(run))
    if as_json:
        print_json(run)
    if interrupted and run.status.is_open:
        return 0 if watcher.can_ask else _INTERRUPTED
    # The watch ended because the run waited, though someone may have answered since.
    return 3 if run.status.is_open else exit_code(run)


class _Watcher:
    def __init__(self, client: Client, run: RunView, console: Console) -> None:
        self.client = client
        self.run = run
        self.console = console
        self.can_ask = sys.stdin.isatty() and console.is_terminal
        self._live = Live(console=console, transient=True, redirect_stdout=False)
        self._spinner = Spinner("dots", style="cyan")
        self._draft, self._doing = Draft(), ""
        self._ctrl_c = asyncio.Event()
        self._question: tuple[str, asyncio.Task[None]] | None = None
        self._checked_at, self._was_down = time.monotonic(), False
        self._shown: set[str] = set()

    def show(self, lines: Iterable[Text]) -> None:
        run_log.show(lines, self.console)

    async def follow(self) -> bool:
        """Follows the run until it closes or waits for someone absent. True if left by Ctrl-C."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._ctrl_c.set)
        try:
            async for update in self.client.runs.follow(self.run.id):
                await self._drop_question(update.pending)
                self._show_events(update)
                if self._ctrl_c.is_set() and await self._wants_to_leave():
                    return True
                if update.status is RunStatus.WAITING and not self.can_ask:
                    self.show(run_log.how_to_answer(update.approvals, update.doubts))
                    break
                await self._warn_if_no_worker()
                self._ask_about(update)
                self._draw(update)
            return False
        finally:
            await self._drop_question()
            self._live.stop()
            loop.remove_signal_handler(signal.SIGINT)

    def _show_events(self, update: RunUpdate) -> None:
        for event in update.events:
            if isinstance(event, DraftEvent):
                self._draft.add(event)
                continue
            self._draft.text = ""
            self._doing = ", ".join(event.calls) if isinstance(event, ReplyEvent) else ""
            self.show(filter(None, [run_log.event_line(event)]))

    async def _warn_if_no_worker(self) -> None:
        if time.monotonic() - self._checked_at > _WORKER_POLL_SECONDS:
            self._checked_at = time.monotonic()
            notice = await self.client.runs.no_worker_notice(self.run.id)
            if notice and not self._was_down:
                self._live.stop()
                err.print(plain(notice))
            self._was_down = bool(notice)

    def _draw(self, update: RunUpdate) -> None:
        if self._question or not self.console.is_terminal:
            return
        doing = "waiting for a person" if update.status is RunStatus.WAITING else self._doing
        status = plain(f"{doing}  " if doing else "")
        self._spinner.update(
            text=status + Text(run_log.spend(update.usage, self.run.budget), "dim")
        )
        draft = self._draft.text[-4000:]
        rows = plain(draft, "italic").wrap(self.console, self.console.width)[-_DRAFT_LINES:]
        self._live.update(Group(*(rows if draft else ()), self._spinner))
        self._live.start()

    def _ask_about(self, update: RunUpdate) -> None:
        """Starts a question in the background, so that an answer from elsewhere is noticed."""
        new = next((each for key, each in update.pending.items() if key not in self._shown), None)
        if new and not self._question:
            self._live.stop()
            self._shown.add(new.occasion)
            self._question = new.occasion, asyncio.create_task(self._ask(new))

    async def _ask(self, about: Pending) -> None:
        try:
            if isinstance(about, EffectView):
                await self._resolve(about)
            elif about.may_answer:
                await self._approve(about)
            else:
                self.show(run_log.how_to_answer([about], []))
        except (UsageError, StoredOnly) as error:
            self.console.print(plain(error))
        except EOFError:
            self.can_ask = False

    async def _drop_question(self, still_pending: Container[str] = ()) -> None:
        if self._question is None:
            return
        about, task = self._question
        if task.done() or about not in still_pending:
            self._question = None
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def _approve(self, approval: ApprovalView) -> None:
        self.show(run_log.request(approval))
        if approval.tool == CLARIFY:
            approved, why = True, ""
            while not why:
                why = await self._read_line("Your answer: ")
        else:
            approved = await self._choose("Approve?", "yes", "no") == "yes"
            prompt = "Why not? " if approval.denial_ends_run else "Why not? The model is told: "
            why = "" if approved else await self._read_line(prompt)
        await asyncio.shield(self.client.approvals.answer(approval.id, approved=approved, why=why))

    async def _resolve(self, effect: EffectView) -> None:
        self.show(run_log.doubt(effect))
        happened = (
            await self._choose("Did it happen? If not, it is tried again.", "yes", "no") == "yes"
        )
        ruling = self.client.effects.resolve(effect.id, happened=happened, as_of=effect.tried_at)
        await asyncio.shield(ruling)

    async def _wants_to_leave(self) -> bool:
        if not self.can_ask:
            return True
        await self._drop_question()
        self._live.stop()
        self._shown.clear()
        self._ctrl_c.clear()
        question = "\nLeave the run going, or cancel it?"
        asking = asyncio.create_task(self._choose(question, "detach", "cancel", "watch"))
        again = asyncio.create_task(self._ctrl_c.wait())
        await asyncio.wait([asking, again], return_when=asyncio.FIRST_COMPLETED)
        again.cancel()
        if asking.cancel() or asking.exception() or asking.result() == "detach":
            return True
        if asking.result() == "cancel":
            with suppress(UsageError):  # The run ended while the question was open.
                await self.client.runs.cancel(self.run.id)
        return False

    async def _choose(self, question: str, *choices: str) -> str:
        menu = " / ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
        while True:
            typed = (await self._read_line(f"{question} {menu}: ")).lower()
            if chosen := next((c for c in choices if typed and c.startswith(typed)), None):
                return chosen

    async def _read_line(self, prompt: str) -> str:
        return await read_line(sys.stdin.fileno(), self.console, Text(prompt, "bold"))
