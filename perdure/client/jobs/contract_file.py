"""Saves an edit to a contract's file, in its own encoding and with its own line ends."""

import hashlib
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

from perdure.core import disk
from perdure.core.errors import PerdureError, UsageError
from perdure.core.text import LARGEST_FILE, decode
from perdure.tools.files import text as text_files


class ChangedOnDisk(UsageError):
    def __init__(self, file: Path) -> None:
        cause = f"{file} has changed since this edit began, so nothing was applied."
        super().__init__(cause, "Compare the two, and save again.")


def stored(file: Path) -> bytes | None:
    """None if there is no such file."""
    try:
        with file.open("rb") as opened:
            return opened.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None


def digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()


def edited(old: bytes | None, text: str) -> bytes:
    """`text` as the file would hold it. It is UTF-8 if the file's encoding lacks a character."""
    if old is None or (was := text_files.decode(old)) is None:
        return text.encode()
    raw = text.replace("\n", was.newline)
    if "\n" in was.raw:  # A line that stays keeps its end, also in a file with both kinds.
        before, after = was.raw.split("\n"), raw.split("\n")
        matcher = SequenceMatcher(None, was.text.split("\n")[:-1], text.split("\n")[:-1])
        for start, new_start, size in matcher.get_matching_blocks():
            after[new_start : new_start + size] = before[start : start + size]
        raw = "\n".join(after)
    with suppress(UnicodeError):
        if decode(data := was.encode_over(old, raw)) == text:
            return data
    return raw.encode()


def replace(file: Path, old: bytes | None, new: bytes | None) -> None:
    """Raises ChangedOnDisk unless the file still holds `old`. None stands for no file."""

    def require_unchanged() -> None:
        if stored(file) != old:
            raise ChangedOnDisk(file)

    require_unchanged()
    try:
        if new is None:
            file.unlink(missing_ok=True)
        elif new != old:
            file.parent.mkdir(parents=True, exist_ok=True)
            mode = 0o600 if old is None else None
            disk.write_in(None, str(file.resolve()), new, mode=mode, last_look=require_unchanged)
    except OSError as error:
        cause = f"{file} cannot be written: {error.strerror}. The job is as it was."
        raise PerdureError(cause, "Check the permissions of its folder, and the disk.") from None
