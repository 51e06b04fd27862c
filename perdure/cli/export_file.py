"""The options and the output file that the export commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from perdure.cli.render.output import plain
from perdure.core import disk
from perdure.core.errors import UsageError

OutOption = Annotated[
    Path | None, typer.Option("--out", "-o", metavar="FILE", help="Write to this file.")
]
SubAgents = Annotated[
    bool, typer.Option("--sub-agents", help="Add an example for each sub-agent's work.")
]


def file_named(out: Path | None) -> Path | None:
    """The file that `--out` names, or None for standard output."""
    if out is None or out == Path("-"):
        return None
    try:
        path = out.expanduser()
        if not path.exists() or path.is_file():
            return path
    except (OSError, RuntimeError):
        raise UsageError(f"{out} cannot be written.", "Check the path.") from None
    raise UsageError(f"{path} is not a file.", "Name a file, or leave --out out.")


@contextmanager
def writing(path: Path | None) -> Iterator[Callable[[str], object]]:
    """Writes to a private file, replaced atomically on success, or to standard output."""
    if path is None:
        yield lambda text: sys.stdout.write(plain(text).plain if sys.stdout.isatty() else text)
        return
    try:
        with disk.replacing(path.resolve()) as file:
            yield lambda text: file.write(text.encode())
    except OSError as error:
        cause = f"{path} cannot be written: {error.strerror}."
        raise UsageError(cause, "Check that its folder exists, and its permissions.") from None
