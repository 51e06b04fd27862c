"""Asks the worker whether a file holds an edit that the model has not seen.

Only the worker can tell, from the store. Each question and each answer is one line of JSON.
"""

import errno
import hashlib
import json
import os
import stat
from functools import cached_property
from typing import Any

from perdure.tools.sandbox.supervisor.caller import ResolvedPath
from perdure.tools.sandbox.supervisor.journal import Journal
from perdure.tools.workspace.changes.record import WORKER_SOCKET


class UnseenEdits:
    def __init__(self, journal: Journal, *, has_model: bool) -> None:
        self._journal, self._has_model = journal, has_model
        self._reasons: dict[str, str | None] = {}

    def check(self, target: ResolvedPath, *, overwrites: bool) -> None:
        """Raises OSError if a call would overwrite an edit that the model has not seen.

        Call it before any change to a file, since the worker can recognise only the unchanged
        content.
        """
        path, status = target.path, target.status
        if not (self._has_model and status and stat.S_ISREG(status.st_mode)):
            return
        if not self._journal.is_as_left(path, status):
            self._reasons[path] = self._why_not_overwrite(self._journal.shown(path))
        if overwrites and (why := self._reasons.get(path)):
            self._journal.note(why, is_error=True)
            raise OSError(errno.ESTALE, why)

    def _why_not_overwrite(self, name: str) -> str | None:
        key = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]  # This is `core.ids.path_key`.
        try:
            return self._ask(name) if key in self._known else None
        except OSError as error:
            return f"{name} was not overwritten, as it could not be checked for edits: {error}."

    @cached_property
    def _known(self) -> set[str]:
        """The keys of the files that the model has seen, so that others need no question."""
        return set(self._ask(None))

    def _ask(self, question: str | None) -> Any:
        import socket  # Most commands overwrite nothing, and each import delays their start.

        folder = os.open(self._journal.folder, os.O_PATH | os.O_DIRECTORY)
        try:
            with socket.socket(socket.AF_UNIX) as worker:
                worker.connect(WORKER_SOCKET.format(folder=folder))
                worker.sendall(f"{json.dumps(question)}\n".encode())
                with worker.makefile("rb") as answers:
                    if answer := answers.readline():
                        return json.loads(answer)
        finally:
            os.close(folder)
        raise OSError("the worker gave no answer")
