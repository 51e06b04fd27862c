"""Turns the events of a session into lines for the scrollback, and holds the current draft."""

import time
from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.text import Text

from perdure.cli.chat.markdown import SafeMarkdown
from perdure.cli.render import run_log
from perdure.cli.render.output import plain
from perdure.client.runs.drafts import Draft
from perdure.client.runs.events import DraftEvent, ReplyEvent, ResultEvent, RunEvent
from perdure.client.sessions.changes import Changes, diff_lines
from perdure.client.sessions.conversations import TurnUpdate
from perdure.client.sessions.slash.contract_command import as_typed
from perdure.client.sessions.turn_views import TurnView
from perdure.core.errors import PerdureError
from perdure.core.labels import last_lines
from perdure.core.states import RunStatus, TurnKind

GAP = Text()
"""An empty line. The screen shows no two in a row."""

_DIFF_LINES = 60
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan", "#": "bold"}
_ECHOED_LINES = 12
_ECHOED_CHARACTERS = 2000
_ACTIVITY = {TurnKind.SAY: "Thinking", TurnKind.UNDO: "Undoing", TurnKind.COMPRESS: "Compressing"}


def echo(message: str, images: int = 0) -> Iterator[Text]:
    whole = as_typed(message).strip()
    shown = "\n".join(whole[:_ECHOED_CHARACTERS].split("\n")[:_ECHOED_LINES])
    text = Text("❯ ", "bold cyan") + plain(shown.replace("\n", "\n  "), "bold")  # noqa: RUF001
    if left_out := len(whole) - len(shown):
        text.append(f" … and {left_out:,} more characters", "dim")
    if images:
        text.append(f" [{images} image{'s' * (images > 1)}]", "cyan")
    yield from (GAP, text, GAP)


def recap(turn: TurnView) -> Iterator[RenderableType]:
    yield from echo(turn.message, turn.images)
    if turn.reply:
        yield plain(last_lines(turn.reply)) if turn.is_command else SafeMarkdown(turn.reply)
    yield from failure_lines(turn)


def edit_lines(changes: Changes) -> Iterator[Text]:
    lines = diff_lines(changes.files)
    for line in lines[:_DIFF_LINES]:
        shown = plain(f"    {line}", _DIFF_COLOURS.get(line[:1], ""))
        shown.no_wrap, shown.overflow = True, "ellipsis"
        yield shown
    if (more := len(lines) - _DIFF_LINES) > 0:
        yield Text(f"    … and {more:,} more lines, which /diff shows", "dim")


def failure_lines(turn: TurnView) -> Iterator[Text]:
    if turn.status is RunStatus.CANCELLED:
        yield plain(turn.reason or "It was stopped.", "yellow")
    elif turn.failure:
        said = turn.kind is TurnKind.SAY
        layer = f"The turn {turn.failure.layer.phrase}. " if said else ""
        yield plain(layer + turn.failure.message, "red")


def error_lines(error: BaseException) -> Iterator[Text]:
    if isinstance(error, PerdureError):
        yield plain(error.cause, "red")
        if error.fix:
            yield plain(error.fix)
    else:
        yield plain(f"{type(error).__name__}: {error}"[:1000], "red")
        yield Text("Try again. `perdure doctor` may show the cause.")


class EventPrinter:
    """A draft stays out of the scrollback until it is a reply, since a retry may replace it."""

    def __init__(self, *, whole: bool = True) -> None:
        self.whole = whole
        """Whether the user's message and the final reply are printed too."""
        self.turn: TurnView | None = None
        """The turn that is under way."""
        self.draft = Draft()
        self.output = ""
        """The last lines of the command that is running."""
        self.began = 0.0
        self._calls: list[str] = []
        self._has_replied = False
        self._seen = 0

    @property
    def doing(self) -> str:
        if self.turn is None:
            return ""
        if self.turn.status is RunStatus.WAITING:
            return "Waiting for an answer"
        if self._has_replied and not self.draft.text:
            return "Finishing"
        work = "Writing" if self.draft.text else _ACTIVITY[self.turn.kind]
        return ", ".join(self._calls) or work

    def render(
        self, turn_update: TurnUpdate, details: Mapping[int, list[Text]] | None = None
    ) -> Iterator[RenderableType]:
        """`details` has, by event id, the reasoning before a reply and the diff after a result."""
        turn = turn_update.turn
        if turn.steered:
            return
        if self.turn is None or self.turn.id != turn.id:
            self.draft, self._calls, self._seen, self.began = Draft(), [], 0, time.monotonic()
            self._has_replied = False
            if self.whole and turn.kind is TurnKind.SAY:
                yield from echo(turn.message, turn.images)
        self.turn, self.output = turn, turn_update.output
        for event in turn_update.update.events_after(self._seen):
            self._seen = event.id
            detail = (details or {}).get(event.id, [])
            if isinstance(event, ReplyEvent):
                yield from (*detail, *self._event(event, turn))
            else:
                yield from (*self._event(event, turn), *detail)
        if not turn.status.is_open:
            draft, self.turn, self.draft = self.draft.text, None, Draft()
            if self.whole:
                yield from _ending(turn, draft)

    def _event(self, event: RunEvent, turn: TurnView) -> Iterator[RenderableType]:
        if isinstance(event, DraftEvent):
            self.draft.add(event)
        elif isinstance(event, ReplyEvent):
            if not event.depth:
                self.draft.text, self._calls = "", list(event.calls)
                self._has_replied = not self._calls
            if event.text.strip() and (self.whole or event.calls):
                yield from (GAP, SafeMarkdown(event.text), GAP)
        elif isinstance(event, ResultEvent) and turn.is_command:
            self._calls, self._has_replied = [], True
            yield plain(event.tail)
        elif turn.kind is TurnKind.SAY and (line := run_log.event_line(event)):
            if event.ok is False:
                self.draft.text = ""
            if isinstance(event, ResultEvent):
                if event.label in self._calls and not event.depth:
                    self._calls.remove(event.label)
                # A success is cut to one line. A failure, or a sent file's path, is shown whole.
                if event.ok and not event.label.startswith("send_file"):
                    line.no_wrap, line.overflow = True, "ellipsis"
            yield line


def _ending(turn: TurnView, draft: str) -> Iterator[RenderableType]:
    if draft and turn.status is RunStatus.CANCELLED:
        yield from (GAP, SafeMarkdown(draft), GAP)
    if turn.kind is not TurnKind.SAY and turn.reply:
        yield plain(turn.reply)
    elif turn.status is RunStatus.SUCCEEDED and not turn.reply:
        yield Text("The model's reply was empty.", "dim")
    yield from failure_lines(turn)
    yield from (line or GAP for line in run_log.changed_files(turn.changed_files))
