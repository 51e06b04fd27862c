"""The bottom of the terminal: the draft and activity, the input, and the status line.

All else is printed above it, into the terminal's own scrollback.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from io import StringIO
from typing import Literal, Protocol

from prompt_toolkit import ANSI, Application
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import (
    ConditionalKeyBindings,
    KeyBindings,
    KeyBindingsBase,
    KeyPressEvent,
)
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.renderer import CPR_Support
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.console import Console, Group, RenderableType
from rich.text import Text

from perdure.cli import process
from perdure.cli.chat import markdown
from perdure.cli.chat.event_printer import GAP
from perdure.cli.render.output import out, plain

_PROMPT = "❯ "  # noqa: RUF001
_INPUT_ROWS = 10
_MENU_ROWS = 8
_OTHER_ROWS = 5
_TICK = 0.1
_PAUSE_IN_TYPING = 0.8
_REST_OF_KEY = 0.1
"""Seconds for which Esc may still turn out to be the start of another key, such as Alt-Enter."""
_STYLE = {
    "prompt": "bold ansicyan",
    "question": "bold ansiyellow",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "noreverse bg:default bold ansicyan",
    "completion-menu.meta.completion": "bg:default ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default ansicyan",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:ansibrightblack",
}


class ScreenController(Protocol):
    """Supplies what the screen shows, and receives its input."""

    @property
    def draft(self) -> str: ...

    @property
    def is_busy(self) -> bool: ...

    def activity(self) -> list[Text]: ...

    def status(self, width: int) -> Text: ...

    def is_command(self, line: str) -> bool: ...

    def submit(self, line: str) -> None: ...

    def interrupt(self) -> None: ...


class Screen:
    def __init__(self, controller: ScreenController, completer: Completer) -> None:
        self.controller = controller
        self.history = InMemoryHistory()
        self.input = Buffer(
            history=self.history,
            completer=completer,
            complete_while_typing=Condition(lambda: self.input.text.startswith("/")),
            on_text_changed=self._note_typing,
        )
        self._unprinted: list[str] = []
        self._after_gap = True
        self._typed_at = 0.0
        self.question: tuple[str, asyncio.Future[str]] | None = None
        self.app: Application[None] = Application(
            self._layout(),
            Style.from_dict(_STYLE),
            key_bindings=self._keys(),
            erase_when_done=True,
            before_render=self._print,
        )
        # With cursor position reports it would take all rows below, and scroll the banner away.
        self.app.renderer.cpr_support = CPR_Support.NOT_SUPPORTED
        self.app.ttimeoutlen = self.app.timeoutlen = _REST_OF_KEY

    async def run(self, on_start: Callable[[], None]) -> None:
        def start() -> None:
            self.app.create_background_task(self._animate())
            on_start()

        await self.app.run_async(start, set_exception_handler=False)

    def close(self) -> None:
        if self.app.is_running and not self.app.is_done:
            self.app.exit()

    def refresh(self) -> None:
        self.app.invalidate()

    def show(self, lines: Iterable[RenderableType]) -> None:
        for each in lines:
            if not (each is GAP and self._after_gap):
                self._unprinted.append(_render(each, self._width))
                self.refresh()
            self._after_gap = each is GAP
        if not self.app.is_running:
            self._flush()

    def clear(self) -> None:
        self._unprinted.clear()
        self._after_gap = True
        self.app.renderer.clear()
        self.refresh()

    def restore_input(self, text: str) -> None:
        """Puts a message that was not sent back into the input."""
        if not (self.input.text or self.question):
            self.input.document = Document(text)

    async def read(self, prompt: str) -> str:
        # Someone in mid-sentence has not seen the question. What they wrote is kept for later.
        while self.input.text and time.monotonic() - self._typed_at < _PAUSE_IN_TYPING:
            await asyncio.sleep(_TICK)
        unsent, answer = self.input.document, asyncio.get_running_loop().create_future()
        self.question = prompt, answer
        self.input.reset()
        self.refresh()
        try:
            typed: str = await answer
        finally:
            self.question = None
            self.input.reset(unsent if unsent.text else self.input.document)
            self._typed_at = 0
            self.refresh()
        self.show([Text(prompt, "yellow") + plain(typed)])
        return typed

    @property
    def _width(self) -> int:
        return self.app.output.get_size().columns

    def _note_typing(self, _: Buffer) -> None:
        self._typed_at = time.monotonic()

    async def _animate(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            if self.controller.activity() and not self.question:
                self.refresh()

    def _print(self, app: Application[None]) -> None:
        """Unlike `run_in_terminal`, this stays in raw mode, so no key is echoed or changed."""
        if self._unprinted:
            app.renderer.erase()
            self._flush()

    def _flush(self) -> None:
        self.app.output.write_raw("".join(self._unprinted))
        self.app.output.flush()
        self._unprinted.clear()

    def _live_area(self) -> ANSI:
        width, rows = self._width, self.app.output.get_size().rows
        activity = [] if self.question else self.controller.activity()
        lines = [_render(_one_row(each), width).rstrip("\n") for each in activity]
        # Rows that are pushed off the top of the screen could not be erased again.
        typed = min(self.input.document.line_count + len(self.input.text) // width, _INPUT_ROWS)
        menu = _MENU_ROWS if self.input.complete_state else 0
        room = rows - _OTHER_ROWS - len(lines) - typed - menu
        if draft := self.controller.draft:
            lines[:0] = *_draft_rows(draft, width, max(room, 1)), ""
        return ANSI("\n".join(lines if self._after_gap else ["", *lines]))

    def _prefix(self, line: int, wraps: int) -> StyleAndTextTuples:
        if line or wraps:
            return [("", "  ")]
        return [
            ("class:question", self.question[0]) if self.question else ("class:prompt", _PROMPT)
        ]

    def _status(self) -> ANSI:
        return ANSI(
            _render(_one_row(self.controller.status(self._width)), self._width).rstrip("\n")
        )

    def _layout(self) -> Layout:
        is_changing = Condition(
            lambda: not self._after_gap or bool(self.controller.activity() and not self.question)
        )
        search = SearchToolbar(backward_search_prompt="Recall: ", ignore_case=True)
        entry = Window(
            BufferControl(self.input, search_buffer_control=search.control),
            height=Dimension(min=1, max=_INPUT_ROWS),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=self._prefix,
        )
        rows: list[AnyContainer] = [
            ConditionalContainer(
                Window(FormattedTextControl(self._live_area), dont_extend_height=True), is_changing
            ),
            entry,
            search,
            CompletionsMenu(max_height=_MENU_ROWS),
            ConditionalContainer(
                Window(FormattedTextControl(self._status), height=1), ~has_completions
            ),
        ]
        return Layout(HSplit(rows), entry)

    def _keys(self) -> KeyBindingsBase:
        keys, entry = KeyBindings(), self.input

        @keys.add("enter")
        def send(_: KeyPressEvent) -> None:
            line = entry.text.strip("\n").rstrip()
            if (
                self.question
                and not self.question[1].done()
                and not self.controller.is_command(line)
            ):
                self.question[1].set_result(line.strip())
            elif line:
                entry.append_to_history()
                self.controller.submit(line)
            entry.reset()

        @keys.add("escape", "enter")
        @keys.add("c-j")
        def break_line(_: KeyPressEvent) -> None:
            entry.insert_text("\n")

        @keys.add("c-c")
        @keys.add("<sigint>")
        def interrupt(_: KeyPressEvent) -> None:
            if entry.text:
                entry.reset()
            else:
                self.controller.interrupt()

        @keys.add("escape", filter=has_completions | Condition(lambda: self.controller.is_busy))
        def stop(_: KeyPressEvent) -> None:
            if entry.complete_state:
                entry.cancel_completion()
            else:
                self.controller.interrupt()

        @keys.add("c-d", filter=Condition(lambda: not entry.text))
        def leave(_: KeyPressEvent) -> None:
            self.close()

        @keys.add("c-z")
        def suspend(_: KeyPressEvent) -> None:
            run_in_terminal(process.started.suspend)

        @keys.add("tab", filter=~has_completions)
        def complete(_: KeyPressEvent) -> None:
            entry.start_completion(insert_common_part=True)

        return ConditionalKeyBindings(keys, ~is_searching)


def _one_row(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _render(renderable: RenderableType, width: int) -> str:
    colours: Literal["standard"] | None = "standard" if out.color_system else None
    console = Console(
        file=(file := StringIO()),
        width=width,
        height=25,
        force_terminal=True,
        color_system=colours,
        highlight=False,
    )
    # In a group, because `print` would join a bare text to others and forget how it wraps.
    console.print(Group(renderable))
    return file.getvalue()


@lru_cache(maxsize=1)
def _draft_rows(draft: str, width: int, rows: int) -> list[str]:
    return _render(markdown.SafeMarkdown(markdown.tail(draft, rows)), width).splitlines()[-rows:]
