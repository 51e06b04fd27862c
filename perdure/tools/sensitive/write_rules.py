"""The supervisor's rules on which sensitive files a command may not change."""

import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from perdure.tools.sensitive import names
from perdure.tools.sensitive.names import FileAccess, SensitiveKind
from perdure.tools.workspace import git
from perdure.tools.workspace.globs import Globs

_LISTS = ("guarded", "approved", "created", "allowed_globs")


def settings(top: Path, home: Path, access: FileAccess) -> dict[str, Any]:
    """Returns the arguments of `WriteRules`, as JSON."""
    lists = {name: [*map(str, getattr(access, name))] for name in _LISTS}
    blobs = {
        blob: str(path)
        for path, copy in access.masked_copies.items()
        for blob in git.blob_ids(copy.read_bytes())
    }
    return {"top": str(top), "home": str(home), "may_move": access.may_move, "blobs": blobs} | lists


class WriteRules:
    """Protects sensitive files.

    Paths are absolute and resolved. The lists are those of `FileAccess`.
    """

    def __init__(
        self,
        top: str = "",
        home: str = "",
        guarded: Iterable[str] = (),
        approved: Iterable[str] = (),
        created: Iterable[str] = (),
        allowed_globs: Iterable[str] = (),
        may_move: bool = False,
        blobs: Mapping[str, str] | None = None,
    ) -> None:
        """`blobs` has git's ids of the masked copies, each with the file that it covers."""
        self._may_move, self._blobs = may_move, blobs or {}
        self._top, self._home, self._guarded = top, home, set(guarded)
        self._approved = tuple(f"{path}/" for path in approved)
        self._created, self._allowed = set(created), Globs(allowed_globs)
        self._new_folders: set[str] = set()
        self._removed_folders: set[str] = set()

    def refuses_new(self, path: str, mode: int) -> bool:
        """Whether creating this path is refused.

        An allowed one is remembered as the command's own.
        """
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

    def moves_along(self, old: str, new: str, folders: tuple[str, str]) -> bool:
        """Whether a file stays equally guarded when its folder moves.

        If so, its new path is guarded.
        """
        kind = names.kind_of(old, self._top)
        if not (self._may_move and kind and new.startswith(f"{self._top}/")):
            return False
        # Moving `.vscode` itself would put its files in effect elsewhere.
        has_dot = any(each.rpartition("/")[2].startswith(".") for each in folders)
        if has_dot or old in (folders[0], *self._created) or kind != names.kind_of(new, self._top):
            return False
        if self.is_in_home(old) or self.is_in_home(new) or self._is_allowed(new):
            return False
        if old in self._guarded:
            self._guarded.add(new)
        self._created.discard(new)
        return True

    def masked_file_in(self, path: str) -> str | None:
        """If this path is a masked copy's git object, returns the file that it stands for."""
        _, is_object, name = path.rpartition("/objects/")
        return self._blobs.get(name.replace("/", "")) if is_object else None

    def is_known(self, path: str) -> bool:
        """Whether the path is a known sensitive file.

        The other dot files of a home are not, and many programs try them and do without.
        """
        return path in self._guarded or names.kind_of(path, self._top) is not None

    def is_in_home(self, path: str) -> bool:
        return names.home_entry(path, self._top, self._home) is not None

    def _is_refused(self, path: str, mode: int, *, is_new: bool) -> bool:
        is_inside = path.startswith(f"{self._top}/")
        return is_inside and self._is_sensitive(path, mode, is_new) and not self._is_allowed(path)

    def _is_allowed(self, path: str) -> bool:
        is_approved = f"{path}/".startswith(self._approved)
        return is_approved or bool(self._allowed.match(path[len(self._top) + 1 :]))

    def _is_sensitive(self, path: str, mode: int, is_new: bool) -> bool:
        if path in self._guarded or self.is_in_home(path):
            return True
        if stat.S_ISDIR(mode):
            return False
        kind, name = names.kind_of(path, self._top), path.rpartition("/")[2].casefold()
        is_redirection = stat.S_ISLNK(mode) and is_new and name in names.TOOL_FOLDERS
        if is_redirection or names.takes_effect_when_new(path, kind):
            return not self._is_in_new_folder(path)
        return (
            kind in (SensitiveKind.ENV, SensitiveKind.KEY)
            and not is_new
            and path not in self._created
        )

    def _is_in_new_folder(self, path: str) -> bool:
        """Whether the path is in a folder that the command created.

        A clone or a new project may bring its own start-up files, since nobody works there yet.
        """
        if path.startswith(f"{self._home}/."):
            return False
        project = self._top + path[len(self._top) :].partition("/.")[0] + "/"
        return any(project[:n] in self._new_folders for n, c in enumerate(project) if c == "/")
