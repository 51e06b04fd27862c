"""Which sensitive files a command may not change. It runs in the supervisor."""

import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from perdure.tools.globs import Globs
from perdure.tools.sensitive import names
from perdure.tools.sensitive.names import FileAccess, Kind

REFUSAL = (
    "{} is a credential or start-up file, so it was not changed. To ask a person, call `terminal` "
    "with that path in `sensitive_files`."
)
_LISTS = ("guarded", "approved", "created", "allowed_globs")


def settings(top: Path, home: Path, access: FileAccess) -> dict[str, Any]:
    """The arguments of `WriteRules`, as JSON."""
    lists = {name: [*map(str, getattr(access, name))] for name in _LISTS}
    return {"top": str(top), "home": str(home), **lists}


class WriteRules:
    """Paths are absolute and resolved. The lists are those of `FileAccess`."""

    def __init__(
        self,
        top: str = "",
        home: str = "",
        guarded: Iterable[str] = (),
        approved: Iterable[str] = (),
        created: Iterable[str] = (),
        allowed_globs: Iterable[str] = (),
    ) -> None:
        self._top, self._home, self._guarded = top, home, set(guarded)
        self._approved = tuple(f"{path}/" for path in approved)
        self._created, self._allowed = set(created), Globs(allowed_globs)
        self._new_folders: set[str] = set()
        self._removed_folders: set[str] = set()

    def refuses_new(self, path: str, mode: int) -> bool:
        """Takes note of what it lets pass."""
        if self._is_refused(path, mode, is_new=True):
            return True
        if stat.S_ISDIR(mode) and path not in self._removed_folders:
            self._new_folders.add(path)
        elif names.kind_of(path, self._top):
            self._created.add(path)
        return False

    def refuses_change(self, path: str, mode: int) -> bool:
        return self._is_refused(path, mode, is_new=False)

    def refuses_removal(self, path: str, mode: int) -> bool:
        if stat.S_ISDIR(mode) and path not in self._new_folders:
            self._removed_folders.add(path)
        return path not in self._created and self._is_refused(path, mode, is_new=False)

    def _is_refused(self, path: str, mode: int, *, is_new: bool) -> bool:
        if not path.startswith(f"{self._top}/") or not self._is_sensitive(path, mode, is_new):
            return False
        is_approved = f"{path}/".startswith(self._approved)
        return not (is_approved or self._allowed.match(path[len(self._top) + 1 :]))

    def _is_sensitive(self, path: str, mode: int, is_new: bool) -> bool:
        if path in self._guarded or names.home_entry(path, self._top, self._home):
            return True
        if stat.S_ISDIR(mode):
            return False
        kind, name = names.kind_of(path, self._top), path.rpartition("/")[2].casefold()
        is_redirection = stat.S_ISLNK(mode) and is_new and name in names.TOOL_FOLDERS
        if is_redirection or names.takes_effect_when_new(path, kind):
            return not self._is_in_new_folder(path)
        return kind in (Kind.ENV, Kind.KEY) and not is_new and path not in self._created

    def _is_in_new_folder(self, path: str) -> bool:
        """A clone or a new project may bring its own start-up files. Nobody works there yet."""
        if path.startswith(f"{self._home}/."):
            return False
        project = self._top + path[len(self._top) :].partition("/.")[0] + "/"
        return any(project[:n] in self._new_folders for n, c in enumerate(project) if c == "/")
