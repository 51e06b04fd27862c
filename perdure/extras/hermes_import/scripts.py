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


def migrate(migration: ProfileImport) -> set[Path]:
    """Copies the scripts, and returns those that are now there, relative to the folder."""
    found, copied = [], set()
    with migration.trying(FOLDER):
        found = list(islice(migration.source.files(FOLDER), MOST_FILES + 1))
    if found[MOST_FILES:]:
        migration.gap(FOLDER, f"Only the first {MOST_FILES:,} files were copied.")
    for path in found[:MOST_FILES]:
        with migration.trying(f"script {path}"):
            _copy(migration, path)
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
    """The program that runs a script. Hermes chooses it by the extension, and never by `#!`."""
    return "bash" if path.suffix.lower() in _SHELL else "python3"


def _copy(migration: ProfileImport, path: Path) -> None:
    what, original = f"script {path}", Path(FOLDER, path)
    migration.require_no_env_file(path)
    data = migration.source.data(original) or b""
    if path.suffix.lower() in _SHELL:
        with suppress(UnicodeError):  # bash takes a byte order mark or a CR for part of a word.
            data = decode(data).encode()
    data, copy = migration.without_secrets(what, data), migration.folder / original
    if b".hermes" in data or b"HERMES_HOME" in data:
        migration.gap(
            what, "It names Hermes's home, and will go on using it until you edit the copy."
        )
    if is_new := not os.path.lexists(copy):
        mode = (migration.source.folder / original).stat().st_mode
        migration.create(copy, data, mode & 0o755 | 0o600)
    elif copy.read_bytes() != data:
        migration.gap(what, f"{copy} differs from Hermes's, and was kept.")
    migration.count("script", str(path), is_new=is_new)
