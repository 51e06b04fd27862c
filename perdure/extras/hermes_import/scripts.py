"""Copies `scripts/` beside the contracts, whole, since a script may call or import the others."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from perdure.core.errors import UsageError
from perdure.core.text import decode
from perdure.extras.hermes_import.profile_import import ProfileImport

FOLDER = "scripts"
MOST_FILES = 2000

_SHELL = (".sh", ".bash")


def bring(move: ProfileImport) -> set[Path]:
    """Those that are now there, relative to the folder."""
    found, copied = [], set()
    with move.trying(FOLDER):
        found = list(islice(move.source.files(FOLDER), MOST_FILES + 1))
    if found[MOST_FILES:]:
        move.gap(FOLDER, f"Only the first {MOST_FILES:,} files were copied.")
    for path in found[:MOST_FILES]:
        with move.trying(f"script {path}"):
            _copy(move, path)
            copied.add(path)
    return copied


def named(stated: str, copied: set[Path]) -> Path:
    """The script that a job names. Raises UsageError."""
    path = Path(os.path.normpath(stated))
    if path not in copied and FOLDER in path.parts:
        # A full path may be that of the machine which the home was copied from.
        path = Path(*path.parts[path.parts.index(FOLDER) + 1 :])
    if path not in copied:
        raise UsageError(f"Its script {stated} is not among those that were copied.")
    return path


def interpreter(path: Path) -> str:
    """Hermes goes by the ending, and never by `#!`."""
    return "bash" if path.suffix.lower() in _SHELL else "python3"


def _copy(move: ProfileImport, path: Path) -> None:
    what, original = f"script {path}", Path(FOLDER, path)
    move.require_no_env_file(path)
    data = move.source.data(original) or b""
    if path.suffix.lower() in _SHELL:
        with suppress(UnicodeError):  # bash takes a byte order mark or a CR for part of a word.
            data = decode(data).encode()
    data, copy = move.without_secrets(what, data), move.folder / original
    if b".hermes" in data or b"HERMES_HOME" in data:
        move.gap(what, "It names Hermes's home, and will go on using it until you edit the copy.")
    if is_new := not os.path.lexists(copy):
        mode = (move.source.folder / original).stat().st_mode
        move.create(copy, data, mode & 0o755 | 0o600)
    elif copy.read_bytes() != data:
        move.gap(what, f"{copy} differs from Hermes's, and was kept.")
    move.count("script", str(path), is_new=is_new)
