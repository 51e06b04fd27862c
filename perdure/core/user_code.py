"""Runs other people's Python, which may print, exit or hang."""

import asyncio
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

_redirecting = threading.RLock()


def start(work: Callable[[], Any], name: str) -> Future[tuple[Any, BaseException | None]]:
    """Runs `work` in its own daemon thread, so a hang neither fills a pool nor blocks the exit."""
    future: Future[tuple[Any, BaseException | None]] = Future()
    future.set_running_or_notify_cancel()

    def main() -> None:
        try:
            future.set_result((work(), None))
        except BaseException as error:
            future.set_result((None, error))

    threading.Thread(target=main, name=name, daemon=True).start()
    return future


async def in_daemon(work: Callable[[], Any], name: str) -> Any:
    """Awaits `work` in a daemon thread, and raises whatever it raises, even SystemExit."""
    value, failure = await asyncio.wrap_future(start(work, name))
    if failure:
        raise failure
    # A plain decorator around an async function hands back work not yet done.
    return await value if inspect.isawaitable(value) else value


def is_cancelled() -> bool:
    """Tells this task's own cancellation from a CancelledError that outside code has raised."""
    return bool((task := asyncio.current_task()) and task.cancelling())


def explain_error(error: BaseException, file: Path | None) -> str:
    """The exception on one line, with the last line of the user's file that it passed."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == str(file)]
    where = f" at line {lines[-1]}" if lines else ""
    return f"{type(error).__name__}{where}: {error}".removesuffix(": ")


def located(error: BaseException, function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return explain_error(error, Path(code.co_filename) if code else None)


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Redirects standard output, which may be carrying `--json`, to standard error.

    The descriptor is redirected too, since a child process writes to that.
    """
    with _redirecting:
        sys.stdout.flush()
        saved = os.dup(1)
        try:
            os.dup2(2, 1)
            with redirect_stdout(sys.stderr):
                yield
        finally:
            sys.stdout.flush()
            os.dup2(saved, 1)
            os.close(saved)
