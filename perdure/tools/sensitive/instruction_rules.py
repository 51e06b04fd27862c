"""The supervisor's rules for a command whose agent has read untrusted text."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from perdure.tools.sensitive import names
from perdure.tools.sensitive.names import FileAccess
from perdure.tools.workspace.globs import Globs


def settings(top: Path, globs: Iterable[str], access: FileAccess) -> dict[str, Any]:
    """Returns the arguments of `InstructionRules`, as JSON."""
    return {
        "top": str(top),
        "globs": [*globs],
        "approved": [*map(str, access.approved_instructions)],
        "may_install": not access.is_background,
    }


class InstructionRules:
    """Protects instruction files.

    Paths are absolute and resolved. With no `globs`, it refuses nothing.
    """

    def __init__(
        self,
        top: str = "",
        globs: Iterable[str] = (),
        approved: Iterable[str] = (),
        may_install: bool = False,
    ) -> None:
        """With `may_install`, a package or a clone may bring instructions of its own.

        They are recorded as untrusted when the model's call returns, which keeps them out of
        prompts.
        """
        self._top, self._may_install = f"{top}/", may_install
        self._globs, self._is_on = Globs(globs), bool(globs)
        self._approved = tuple(f"{path}/" for path in approved)
        self._new_folders: set[str] = set()
        self._clones: tuple[str, ...] = ()

    def created(self, path: str, mode: int) -> None:
        folder, _, name = path.rpartition("/")
        if not self._is_on or f"{folder}/" == self._top:
            return
        if name == ".git" and os.path.isdir(folder) and not any(Path(folder).iterdir()):  # noqa: PTH112
            self._clones += (f"{folder}/",)
        if stat.S_ISDIR(mode):
            self._new_folders.add(path)

    def guards(self, path: str, mode: int) -> bool:
        """Whether a run in this workspace would load the path, which may then not be changed."""
        name = path.removeprefix(self._top)
        is_redirection = stat.S_ISLNK(mode) and self._globs.lead_through(name)
        is_loaded = name != path and (is_redirection or bool(self._globs.match(name)))
        return is_loaded and not self._is_approved(path)

    def refuses_write(self, path: str, mode: int) -> bool:
        """Whether a write is refused because a run in a subfolder would load the file."""
        name = path.removeprefix(self._top)
        if not self._is_on or name == path or stat.S_ISDIR(mode):
            return False
        is_redirection = stat.S_ISLNK(mode) and names.leads_to_instructions(name)
        if not (is_redirection or names.is_instruction_file(name)):
            return False
        is_installed = not names.INSTALLED.isdisjoint(name.split("/"))
        is_exempt = self._may_install and (is_installed or path.startswith(self._clones))
        return not (is_exempt or self._is_approved(path))

    def guards_remotes(self, config: str) -> bool:
        """Whether this git config must keep its destinations for a push."""
        is_new = config.rpartition("/")[0] in self._new_folders
        return self._is_on and not (is_new or self._is_approved(config))

    def _is_approved(self, path: str) -> bool:
        return f"{path}/".startswith(self._approved)
