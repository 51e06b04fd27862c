"""The `file:PATH` channel."""

import asyncio
import errno
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from perdure.channels.base import Notification, NotificationKind, Undelivered
from perdure.channels.paths import FilledPath, fill_path, locate_output
from perdure.config.settings import Settings
from perdure.contracts.templates import Values, references
from perdure.core import disk
from perdure.core.errors import PerdureError, UsageError
from perdure.core.problems import shown

_PROSE = (".md", ".markdown", ".txt")
"""Only these get the list of changed files, which would break a format such as CSV."""
_TRANSIENT_ERRORS = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EIO,
    errno.ESTALE,
    errno.EMFILE,
    errno.ENFILE,
}


def check_address(path: str) -> None:
    if not path:
        raise UsageError("`file:` needs a path.", "Write it like `file:reports/{run}.md`.")
    if path.rpartition("/")[2] in ("", ".", "..") or path == "~":
        example = f"file:{path.rstrip('/')}/{{run}}.md"
        raise UsageError(f"{shown(path)} is a folder.", f"Name a file, as in `{example}`.")
    if any(found.is_secret for found in references(path)):
        raise UsageError("A secret would show in the file's name.", "Use `{run}` or an input.")


class FileChannel:
    repeatable = True
    timeout = 30.0

    def __init__(self, path: str, workspace: Path, values: Values, settings: Settings) -> None:
        self._template = path
        self._workspace = workspace
        self._values = values
        self._home = settings.home

    async def send(self, notification: Notification, key: str) -> str:
        try:
            return str(await asyncio.to_thread(self._write, notification))
        except PerdureError as error:
            raise Undelivered(str(error)) from None
        except OSError as error:
            message = f"{self._template} cannot be written: {error.strerror}."
            raise Undelivered(message, passing=error.errno in _TRANSIENT_ERRORS) from None

    def _write(self, notification: Notification) -> Path:
        filled = fill_path(self._template, {**self._values, "run": notification.run_id})
        path = self._locate(filled)
        if notification.kind is not NotificationKind.REPORT:
            beside = filled.path.with_stem(f"{filled.path.stem}.{notification.kind}")
            path = self._locate(replace(filled, path=beside))
        text = notification.text_with_files if path.suffix.lower() in _PROSE else notification.text
        _replace(path, (text.removesuffix("\n") + "\n").encode(errors="replace"))
        return path

    def _locate(self, filled: FilledPath) -> Path:
        path = locate_output(filled, self._workspace, self._home)
        # Making the folder again would let later runs succeed in an empty workspace.
        if path.is_relative_to(self._workspace.resolve()) and not self._workspace.is_dir():
            raise Undelivered(f"The workspace {self._workspace} is gone.")
        if filled.path == filled.folder or (path.exists() and not path.is_file()):
            raise Undelivered(f"{filled.path} is a folder or a special file. Name a plain file.")
        return path


def _replace(path: Path, data: bytes) -> None:
    """Replaces the file atomically.

    A reader sees the old or the new one, even after a power cut.
    """
    missing = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    disk.write(path, data, mode=None)
    for folder in missing:
        # The file is in place, so a failed sync must not be reported as undelivered.
        with suppress(OSError), disk.parent_of(folder.parent, folder) as parent:
            disk.sync_folder(parent)
