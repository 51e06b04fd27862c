"""Reads small text files however an editor saved them, and replaces them atomically."""

import json
import re
from pathlib import Path
from typing import Any

from perdure.core import charsets, disk
from perdure.core.errors import UsageError, did_you_mean

LARGEST_FILE = 1024 * 1024

_HALF_WIDTH = {0x3000: 0x20, 0x2212: 0x2D} | {0xFF01 + n: 0x21 + n for n in range(94)}


def decode(data: bytes, stated: str | None = None, default: str | None = None) -> str:
    """`charsets.decode`, with `\\n` line ends. Raises NotText or UnknownEncoding."""
    return tidy(charsets.decode(data, stated, default))


def tidy(text: str) -> str:
    """Normalizes line ends to LF, and drops a BOM or DOS end-of-file byte. Raises NotText."""
    if "\0" in text:
        raise charsets.NotText
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))


def half_width(text: str) -> str:
    """Converts full-width characters, as typed with an East Asian input method, to ASCII."""
    return text.translate(_HALF_WIDTH)


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that no line of the text can end."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def read_text(path: Path) -> str:
    """The decoded file, up to 1 MB. Raises UsageError."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        raise UsageError("There is no such file.", _similar(path) or "Check the path.") from None
    except IsADirectoryError:
        raise UsageError("This is a folder, not a file.", "Name a file in it.") from None
    except OSError as error:
        raise UsageError(
            f"The file cannot be read: {error.strerror}.", "Check its path and permissions."
        ) from None
    if len(data) > LARGEST_FILE:
        raise UsageError("The file is over the limit of 1 MB.", "Keep bulky data in other files.")
    return decode_own(data, "This")


def decode_own(data: bytes, name: str, default: str | None = None) -> str:
    """Decodes a file written for Perdure. If it cannot, the UsageError says to save it as UTF-8."""
    try:
        return decode(data, None, default)
    except charsets.UnknownEncoding as why:
        raise UsageError(f"{name} {why}.", "Save it as UTF-8.") from None
    except charsets.NotText:
        raise UsageError(
            f"{name} is not a text file.", "Save it as plain text, in UTF-8."
        ) from None


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, readable by this user alone. Raises OSError."""
    # A file that is a link into someone's dotfiles stays a link.
    disk.write(path.resolve(), text.encode())


def _similar(path: Path) -> str | None:
    try:
        return did_you_mean(path.name, [entry.name for entry in path.parent.iterdir()])
    except OSError:
        return None
