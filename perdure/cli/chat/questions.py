"""Asks the person at the terminal about a turn's approvals, questions and effects in doubt."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Protocol

from rich.console import RenderableType
from rich.text import Text

from perdure.agent.clarify import CLARIFY
from perdure.cli.chat.event_printer import GAP, error_lines
from perdure.cli.render import run_log
from perdure.cli.render.output import plain
from perdure.client import Client
from perdure.client.runs.events import Pending, RunUpdate
from perdure.client.runs.views import ApprovalView, EffectView
from perdure.core.states import ApprovalScope

_SCOPES = {
    "yes": ApprovalScope.ONCE,
    "session": ApprovalScope.SESSION,
    "always": ApprovalScope.ALWAYS,
}


class PromptTerminal(Protocol):
    def show(self, lines: Iterable[RenderableType]) -> None: ...

    async def read(self, prompt: str) -> str:
        """A line that was typed after the prompt appeared."""


class Questions:
    """Asks one at a time in the background, so that an answer from elsewhere is noticed."""

    def __init__(self, client: Client, terminal: PromptTerminal) -> None:
        self.client = client
        self.terminal = terminal
        self._open: tuple[str, asyncio.Task[None]] | None = None
        self._answered: set[str] = set()

    def close_if_answered(self, update: RunUpdate) -> None:
        """Call this before the update's events are shown, and `ask` after."""
        if self._open and self._open[0] not in update.pending:
            if self._open[0] not in self._answered:
                self.terminal.show([run_log.line(None, "This no longer waits for you.")])
            self.drop()

    def ask(self, update: RunUpdate) -> None:
        if self._open is None or self._open[1].done():
            for key, about in update.pending.items():
                if key not in self._answered:
                    self._open = key, asyncio.create_task(self._ask_about(about))
                    return

    def drop(self) -> None:
        if self._open and self._open[0] not in self._answered:
            self._open[1].cancel()
        self._open = None

    async def _ask_about(self, about: Pending) -> None:
        try:
            if isinstance(about, EffectView):
                await self._resolve(about)
            elif about.may_answer:
                await self._approve(about)
            else:
                self._answered.add(about.occasion)
                self.terminal.show(run_log.how_to_answer([about], []))
        except Exception as error:  # If it is still pending, it is asked again.
            self._answered.discard(about.occasion)
            self.terminal.show(error_lines(error))

    async def _approve(self, approval: ApprovalView) -> None:
        self.terminal.show([GAP, *_request(approval)])
        choice, why = "yes", ""
        if approval.tool == CLARIFY:
            while not why:
                why = await self.terminal.read("Your answer: ")
        else:
            choice, why = await self._choose("Allow it?", _choices(approval))
            if choice == "no" and not why:
                why = await self.terminal.read("Why not? (optional) ")
        self._answered.add(approval.occasion)
        await self.client.approvals.answer(
            approval.id,
            approved=choice != "no",
            why=why,
            scope=_SCOPES.get(choice, ApprovalScope.ONCE),
        )

    async def _resolve(self, effect: EffectView) -> None:
        self.terminal.show([GAP, *run_log.doubt(effect)])
        choices = {"yes": "it happened, so go on", "no": "it did not, so do it now"}
        choice, _ = await self._choose("Did it happen?", choices)
        self._answered.add(effect.occasion)
        happened = choice == "yes"
        await self.client.effects.resolve(effect.id, happened=happened, as_of=effect.tried_at)

    async def _choose(self, question: str, choices: Mapping[str, str]) -> tuple[str, str]:
        """The choice, and what was written after a no. Only a no may be followed by text."""
        self.terminal.show(
            Text.assemble("  ", (word[0], "bold cyan"), f"{word[1:]:7} ", plain(meaning, "dim"))
            for word, meaning in choices.items()
        )
        keys = "/".join(word[0] for word in choices)
        while True:
            first, _, rest = (await self.terminal.read(f"{question} [{keys}] ")).partition(" ")
            typed = first.lower().rstrip(",.:")
            chosen = next((word for word in choices if typed in (word, word[0])), None)
            if chosen and (chosen == "no" or not rest):
                return chosen, rest.strip()
            self.terminal.show([Text(f"Type one of {keys}. Ctrl-C stops the turn.", "yellow")])


def _request(approval: ApprovalView) -> list[Text]:
    heading, *details = run_log.request(approval)
    if approval.tool != CLARIFY:
        heading = plain(f"{approval.tool} needs your approval", "bold yellow")
    return [heading, *details]


def _choices(approval: ApprovalView) -> dict[str, str]:
    covered = approval.covered_calls
    lasting = {"session": f"{covered}, in this session", "always": f"{covered}, in all sessions"}
    return {
        "yes": "this once",
        **(lasting if approval.subjects else {}),
        "no": "and say why, if you like",
    }
