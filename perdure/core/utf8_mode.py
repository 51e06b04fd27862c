"""Switches Python to UTF-8 mode, as under a legacy locale it cannot open or print most names."""

import io
import locale
import os
import sys


def enter() -> None:
    """Starts this program again in UTF-8 mode if need be. A terminal keeps its own encoding."""
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        python = os.fsencode(sys.executable)
        os.execv(python, [python, b"-X", b"utf8", *map(_as_utf8, sys.orig_argv[1:])])
    legacy = locale.getencoding()
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):
            continue
        # Terminals that are left with the C locale are UTF-8 all the same.
        if stream.isatty() and legacy.upper() not in ("UTF-8", "ANSI_X3.4-1968", "US-ASCII"):
            stream.reconfigure(encoding=legacy, errors="replace")
        elif stream is not sys.stdin:
            stream.reconfigure(errors="backslashreplace")


def _as_utf8(argument: str) -> bytes:
    """Re-encodes an argument from the locale's encoding. File names and UTF-8 keep their bytes."""
    typed = os.fsencode(argument)
    is_utf8 = typed.decode(errors="replace").encode() == typed
    return typed if is_utf8 or os.path.lexists(typed) else argument.encode(errors="surrogateescape")
