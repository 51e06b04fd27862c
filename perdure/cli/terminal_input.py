"""Asks the person at the terminal."""

import os
import sys
import termios
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from perdure.cli import process
from perdure.core.errors import UsageError


def is_available() -> bool:
    """Whether a person is there to read a question, and to answer it."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def prompt(question: str, default: str | None = None, **options: Any) -> str:
    """`options` are those of `typer.prompt`."""
    with process.started.reading_terminal():
        return str(typer.prompt(question, default, **options))


def confirm(question: str, **options: Any) -> bool:
    """`options` are those of `typer.confirm`."""
    with process.started.reading_terminal():
        return typer.confirm(question, **options)


def discard_typed_ahead() -> None:
    """What was typed before a question appeared is no answer to it."""
    with process.started.reading_terminal():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def require_yes(question: str) -> None:
    """Ends a command that was not given `--yes`, unless the person agrees."""
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask on.", "Add --yes to go ahead.")
    confirm(question, abort=True, err=True)


async def read_line(terminal: int, console: Console, prompt: Text) -> str:
    """Reads a line without blocking the event loop. Raises EOFError after Ctrl-D.

    What was typed before the prompt appeared is discarded.
    """
    import asyncio

    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    with process.started.reading_terminal():
        termios.tcflush(terminal, termios.TCIFLUSH)
        console.print(prompt, end="")
        loop.add_reader(terminal, ready.set)
        try:
            await ready.wait()
        except asyncio.CancelledError:
            console.print()
            raise
        finally:
            loop.remove_reader(terminal)
        if not (typed := os.read(terminal, 65536)):
            raise EOFError
    return typed.decode(sys.stdin.encoding, "replace").strip()
