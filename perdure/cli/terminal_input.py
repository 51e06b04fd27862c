"""Reads an answer from a terminal without blocking the event loop."""

import asyncio
import os
import sys
import termios

from rich.console import Console
from rich.text import Text


async def read_line(terminal: int, console: Console, prompt: Text) -> str:
    """Discards what was typed before the prompt appeared. Raises EOFError after Ctrl-D."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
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
